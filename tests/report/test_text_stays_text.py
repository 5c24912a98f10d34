from recsmith.report.grid import Grid, as_latex, as_markdown, print_grid

GRID = Grid("a_b & 5%", ["model", "two\nlines"], [[r"\input{x} | [link](y) <b>", "[bold]1\x1b[2J"]], ["$note"])


def test_latex():
    latex = as_latex(GRID)
    assert r"\caption{a\_b \& 5\%. \$note}" in latex
    assert r"\textbackslash{}input\{x\} \textbar{} {[}link{]}(y) \textless{}b\textgreater{} & " in latex


def test_markdown():
    lines = as_markdown(GRID).splitlines()
    assert lines[2] == "| model | two lines |"
    assert lines[4].startswith(r"| \\input{x} \| [link\](y) \<b\> | ")


def test_terminal(capsys):
    print_grid(GRID)
    printed = capsys.readouterr().out
    assert "[bold]1" in printed
    assert "\x1b[2J" not in printed
