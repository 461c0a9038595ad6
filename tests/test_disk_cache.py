from concurrent.futures import ThreadPoolExecutor

from yolojax.disk_cache import DiskCache


def test_writers_side_by_side_stay_within_the_limit_and_never_read_a_wrong_entry(tmp_path):
    def use(first):
        cache = DiskCache(tmp_path, limit=200_000)
        for number in range(first, first + 600):
            content = str(number).encode() * 250
            assert cache.get(str(number)) in (None, content)
            cache.put(str(number), content)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(use, (1000, 1001, 1300)))
    assert 150_000 < sum(entry.stat().st_size for entry in tmp_path.iterdir()) <= 200_000


def test_what_is_in_use_stays(tmp_path):
    cache = DiskCache(tmp_path, limit=100_000)
    for number in range(400):
        cache.put(str(number), bytes(1000))
        assert cache.get("0") == bytes(1000)
    assert cache.get("1") is None


def test_a_folder_that_cannot_be_written_only_misses(tmp_path):
    (tmp_path / "file").touch()
    cache = DiskCache(tmp_path / "file/features", limit=10**6)
    cache.put("key", b"content")
    assert cache.get("key") is None


def test_a_limit_of_zero_stores_nothing_and_removes_nothing(tmp_path):
    DiskCache(tmp_path, limit=10**6).put("theirs", b"content")
    DiskCache(tmp_path, limit=0).put("ours", b"content")
    assert [entry.name for entry in tmp_path.iterdir()] == ["theirs"]
