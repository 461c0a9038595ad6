"""Results as a notebook uses them."""

import json
import pickle
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pandas
import PIL.Image
import pytest

import yolojax
from support.commands import CONFIG
from yolojax import drawing


@pytest.fixture(scope="module")
def photo(shapes):
    return shapes / "JPEGImages/36.png"


def test_a_path_an_array_and_a_pil_image_give_one_result(trained, photo, tmp_path):
    upright, detector = PIL.Image.open(photo), yolojax.load(trained[0])
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    upright.rotate(90, expand=True).save(tmp_path / "turned.png", exif=exif)
    given = [photo, np.array(upright), upright.convert("RGBA"), PIL.Image.open(tmp_path / "turned.png")]
    results = yolojax.predict(trained[0], given, tmp_path / "out")
    assert list(results) == [str(photo), "image-1", "image-2", "image-3"] and len(results[0]) >= 2
    assert all(one == results[0] for one in [*results.values(), *detector(given)])
    assert json.loads((tmp_path / "out/predictions.json").read_text()) == results == pickle.loads(pickle.dumps(results))
    assert len(list(tmp_path.glob("out/**/*.jpg"))) == 4
    for one in given:
        np.testing.assert_allclose(yolojax.predict(trained[0], one)[0].boxes, results[0].boxes, atol=1e-3)
    assert detector([]) == [] and yolojax.predict(trained[0], []) == {}
    with pytest.raises(yolojax.InputError, match="mode F"):
        detector(upright.convert("F"))


def test_a_result_draws_itself_and_converts(trained, photo):
    pixels, detector = np.array(PIL.Image.open(photo)), yolojax.load(trained[0])
    found, nothing, before = detector(pixels), detector(pixels, score=0.999), pixels.copy()
    pixels[...] = 0  # As a loop over a camera's frames would.
    assert np.array_equal(nothing.plot(), before) and not np.array_equal(found.plot(), before)
    converted = found.to_supervision()
    np.testing.assert_allclose(converted.xyxy, found.boxes, rtol=1e-6)
    assert list(converted["class_name"]) == [row["class_name"] for row in found] and len(nothing.to_supervision()) == 0
    assert pandas.DataFrame(found)["score"].tolist() == found.scores.tolist()


def test_a_name_is_drawn_in_its_own_script_or_else_as_its_number():
    def drawn(name):
        box = {"box": [10, 30, 90, 90], "score": 1, "class_id": 3, "class_name": name}
        return drawing.draw(np.zeros((100, 100, 3), np.uint8), [box]).tobytes()

    assert len({drawn(name) for name in ("კატა", "ძაღლ", "????", "class 3")}) == 4  # Matplotlib's font has these.
    assert drawn("\U0010fffd") == drawn("class 3")


@pytest.mark.slow
def test_the_notebook_runs(shapes, tmp_path):
    notebook = nbformat.read(Path(__file__).parents[1] / "examples/first_steps.ipynb", as_version=4)
    (settings,) = [cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ())]
    settings.source += f"\nCONFIG, DATA = {CONFIG!r}, {str(shapes)!r}"
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=300)
    shown = [output["data"] for cell in notebook.cells for output in cell.get("outputs", ()) if "data" in output]
    assert any("image/png" in one for one in shown)
    assert all(any(word in one.get("text/html", "") for one in shown) for word in ("<img", "recall", "verdict"))
