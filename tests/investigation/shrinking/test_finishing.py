from torchbisect.investigation.shrinking.finishing import code_lines, formatted, forms, lines_once_formatted
from torchbisect.investigation.shrinking.script import Script


def test_a_used_submodule_is_imported_again_before_all_the_dropped_imports_are():
    start = Script("import csv\nimport os.path\nimport xml.dom as dom\nprint(dom.Node, csv, os.path)")
    texts = list(dict.fromkeys(forms(Script("import xml\nprint(xml.dom.Node)"), start, needs_seed=False)))
    assert texts[1] == "import xml\nimport xml.dom\nprint(xml.dom.Node)"
    assert "import csv" in texts[2]


def test_only_the_used_names_of_a_from_import_come_back():
    start = Script("import csv\nfrom PIL import Image, ImageDraw as Pen, ImageFont\nprint(csv, Image, Pen, ImageFont)")
    script = Script("import PIL\nPIL.ImageDraw.Draw(PIL.Image.new())")
    texts = list(dict.fromkeys(forms(script, start, needs_seed=False)))
    assert texts[1] == "from PIL import Image, ImageDraw as Pen\nPen.Draw(Image.new())"


def test_an_import_for_its_effect_comes_back_before_those_of_the_standard_library():
    start = Script("import csv\nimport plugin\nimport art\nart.load(csv)")
    texts = list(dict.fromkeys(forms(Script("import art\nart.load()"), start, needs_seed=False)))
    assert texts[1] == "import art\nimport plugin\nart.load()"


def test_progress_counts_the_lines_that_the_formatted_script_has():
    names = ", ".join(f"name_{number}" for number in range(30))
    script = Script(f"def f({names}):\n    return [{names}]\n\nf()")
    assert lines_once_formatted(script) == code_lines(formatted(script.text)) == 65
