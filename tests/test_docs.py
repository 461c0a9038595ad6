import re
import runpy
import shlex
from pathlib import Path

import pytest

from yolojax.cli.arguments import parse
from yolojax.config.keys import KEYS

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("experiments/*/*.md"))]


def test_the_reference_is_up_to_date():
    for file, page in runpy.run_path(str(ROOT / "docs/write_reference.py"))["PAGES"].items():
        assert page() == (ROOT / "docs" / file).read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere_and_commands_parse(page):
    text = page.read_text()
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists(), file
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings]
    blocks = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).replace("\\\n", "")
    for line in re.findall(r"^(?:yolojax|\./launch\.sh) (?!test)(\w[^$\n]*)$", blocks, re.MULTILINE):
        assert parse(shlex.split(line, comments=True)).overrides.keys() <= KEYS.keys()
