"""Tables as LaTeX, in which users' names stay text."""

import re
from collections.abc import Sequence
from itertools import accumulate

from yolojax.study.analysis.tables import Table

# One file serves both uses. LaTeX sets \@nodocument to \relax once a document has begun.
OPENING = r"""% Compile this file, or \input it.
\expandafter\ifx\csname @nodocument\endcsname\relax
  \def\yolojaxend{}
\else
  \documentclass{article}\oddsidemargin=-1cm \textwidth=18cm \def\yolojaxend{\end{document}}\begin{document}
\fi"""
COMMANDS = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r'\texttt{"}',
    "`": r"\textasciigrave{}",
    "-": "{-}",  # Or two would join into a dash.
    "–": "--",
    "±": r"$\pm$",
    "×": r"$\times$",
}
IN_THE_DEFAULT_FONT = re.compile("[ -~À-ÏÑ-ÖØ-Ýß-ïñ-öø-ýÿĆćČčĚěŁłŃńŇňŐőŒœŘřŚśŞşŠšŰűŹźŻżŽž]")
MINUS = re.compile(r"(?<![^\s\[])\{-\}(?=\d)")


def latex_document(tables: Sequence[Table]) -> str:
    return "\n\n".join([OPENING, *map(_table, tables), r"\yolojaxend"]) + "\n"


def format_booktabs_document(
    caption: str,
    spans: Sequence[tuple[str, int]],
    header: Sequence[str],
    row_groups: Sequence[Sequence[Sequence[str]]],
    label_count: int,
) -> str:
    """`spans` are the titles above `header`, each with its number of columns. A rule separates `row_groups`."""
    titles = " & ".join(rf"\multicolumn{{{count}}}{{c}}{{{latex_text(title)}}}" for title, count in spans)
    ends = accumulate(count for _, count in spans)
    rules = "".join(
        rf"\cmidrule(lr){{{end - count + 1}-{end}}}" for (title, count), end in zip(spans, ends, strict=True) if title
    )
    lines = [r"\begin{table}[htbp]", r"\centering\small", rf"\caption[]{{{latex_text(caption)}}}", r"\smallskip"]
    lines += [rf"\begin{{tabular}}{{{'l' * label_count}{'r' * (len(header) - label_count)}}}", r"\toprule"]
    lines += [*([rf"{titles} \\", rules] if rules else []), _format_row(header)]
    lines += [line for rows in row_groups for line in (r"\midrule", *map(_format_row, rows))]
    lines += [r"\bottomrule", r"\end{tabular}", r"\end{table}"]
    opening = OPENING.replace("{article}", r"{article}\usepackage{booktabs}").replace(
        r"\input it.", r"\input it after \usepackage{booktabs}."
    )
    return "\n\n".join([opening, "\n".join(lines), r"\yolojaxend"]) + "\n"


def latex_text(text: str) -> str:
    """A character that the default font lacks, and that would stop the compiler, is given by its code point."""

    def of(character: str) -> str:
        plain = character if IN_THE_DEFAULT_FONT.match(character) else f"[U+{ord(character):04X}]"
        return COMMANDS.get(character, plain)

    return MINUS.sub("$-$", "".join(map(of, " ".join(text.split()))))


def _format_row(cells: Sequence[str]) -> str:
    """Each cell is in braces, since LaTeX would read a row's first [ or * as part of the line break before it."""
    return " & ".join(f"{{{latex_text(cell)}}}" for cell in cells) + r" \\"


def _table(table: Table) -> str:
    header, *rows = map(_format_row, [table.header, *table.rows])
    caption = latex_text(f"{table.title}. {table.note}")
    lines = r"\begin{table}[htbp]", r"\centering\small", rf"\caption[]{{{caption}}}", r"\smallskip"
    body = rf"\begin{{tabular}}{{{'l' * len(table.header)}}}", r"\hline", header, r"\hline", *rows, r"\hline"
    return "\n".join([*lines, *body, r"\end{tabular}", r"\end{table}"])
