import random
import re
import shutil
import subprocess
from itertools import combinations, pairwise
from xml.etree import ElementTree

import pytest

from tfpipe.drawing import dot, mermaid, svg
from tfpipe.drawing.diagram import Box, Diagram, Edge
from tfpipe.drawing.layout import lay_out

AWKWARD = '<script>"a" & \\N `b`]'
NAMED = Diagram(
    AWKWARD, (Box("g", "", "group", (AWKWARD,)), Box("a", "g", "layer", ("end", AWKWARD))), (), ""
)


def texts(document):
    found = ElementTree.fromstring(document).iter("{http://www.w3.org/2000/svg}text")
    return [element.text for element in found]


def test_names_stay_text_in_svg():
    assert texts(svg(NAMED)) == [AWKWARD, AWKWARD, "end", AWKWARD]


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_names_stay_text_in_dot():
    drawn = subprocess.run(["dot", "-Tsvg"], input=dot(NAMED), capture_output=True, text=True)
    assert texts(drawn.stdout) == [AWKWARD, AWKWARD, "end", AWKWARD]


def test_names_stay_text_in_mermaid():
    assert mermaid(NAMED).count("#60;script#62;#34;a#34; #38; #92;N #96;b#96;#93;") == 3


def test_mermaid_finds_no_markdown_formula_icon_or_direction_in_a_label():
    line = "t**2*u __init__ $$x$$ \\n fa:fa-car www.a direction LR a * b_c"
    drawn = mermaid(Diagram("", (Box("a", "", "layer", ("a", line)),), (), ""))
    [label] = re.findall(r'n0\["<b>a</b><br/>(.*)"]', drawn)
    decoded = re.sub(r"#(\d+);", lambda code: chr(int(code[1])), label).replace("\ufeff", "|")
    assert decoded == "t**|2*|u __|init__ $|$x$|$ \\|n fa:|fa-car www|.a direction| LR a * b_c"


def tangle(seed):
    draw = random.Random(seed)
    groups, boxes = [""], []
    for index in range(4):
        boxes.append(Box(f"g{index}", draw.choice(groups), "group", ("g",)))
        groups.append(f"g{index}")
    leaves = [f"n{index}" for index in range(12)]
    boxes += [Box(key, draw.choice(groups), "layer", (key * draw.randint(1, 6),)) for key in leaves]
    edges = [Edge(*draw.sample(leaves, 2), draw.choice(["data", "update"])) for _ in range(16)]
    return Diagram("", tuple(boxes), tuple(dict.fromkeys(edges)), "")


def overlap(a, b):
    return all(a[i] + 0.01 < b[i] + b[i + 2] and b[i] + 0.01 < a[i] + a[i + 2] for i in (0, 1))


@pytest.mark.parametrize("seed", range(20))
def test_boxes_nest_without_overlap_and_no_edge_runs_through_one(seed):
    diagram = tangle(seed)
    layout = lay_out(diagram, lambda box: (10 * len(box.lines[0]), 15 * len(box.lines[0])))
    at = layout.boxes
    for a, b in combinations(diagram.boxes, 2):
        if a.parent == b.parent:
            assert not overlap(at[a.key], at[b.key])
        if b.parent == a.key:
            outer, inner = at[a.key], at[b.key]
            assert all(0 < inner[i] - outer[i] < outer[i + 2] - inner[i + 2] for i in (0, 1))
    assert {wire.edge for wire in layout.routes} == set(diagram.edges)
    leaves = [at[box.key] for box in diagram.boxes if box.kind != "group"]
    for wire, route in layout.routes.items():
        assert route[0][1] == pytest.approx(at[wire.upper].y + at[wire.upper].height)
        assert route[-1][1] == pytest.approx(at[wire.lower].y)
        for (x0, y0), (x1, y1) in pairwise(route):
            assert not any(overlap((min(x0, x1), y0, abs(x1 - x0), y1 - y0), b) for b in leaves)
