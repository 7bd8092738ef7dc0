import pytest

from trtx.errors import Place, TrtxError
from trtx.formats import yamlfile

TEXT = "a:\n  b: [1, 1e-3]\n\n  c:\n  d:\n    - no\n    - 'null'\n0: ~\n"
DATA = {"a": {"b": ["1", "1e-3"], "c": None, "d": ["no", "null"]}, "0": None}


@pytest.mark.parametrize("saved", [TEXT, "\ufeff" + TEXT, TEXT.replace("\n", "\r\n")])
def test_scalars_stay_text_and_keep_their_lines(tmp_path, saved):
    (tmp_path / "a.yaml").write_bytes(saved.encode())
    document = yamlfile.read(tmp_path / "a.yaml")
    assert document.data == DATA
    assert document.place("a", "d", 1).line == 7
    assert document.place("a", "c", "absent").line == 4
    assert document.place("absent").line is None


def test_a_merged_key_may_be_overridden():
    assert yamlfile.parse("a: &a {x: 1, y: 2}\nb: {x: 3, <<: *a}", "f").data["b"] == {"x": "3", "y": "2"}


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("a: 1\nb: 2\na: 3", 3, "already given on line 1"),
        ("a:\n\tb: 1", 2, "tab"),
        ("a:\xa01\nb: 2", 1, "no-break space"),
        ("```yaml\na: 1\n```", 1, "code fence"),
        ("a: [1\nb: 2", 2, "begun on line 1"),
        ("a: 1\nb: \0", 2, "control character"),
        ("a: 1\n[b]: 2", 2, "plain text"),
        ("a: " + "[" * 5000, 1, "limit"),
        ("a: &a [*a]", 1, "limit"),
    ],
)
def test_errors_name_the_line(text, line, cause):
    with pytest.raises(TrtxError, match=cause) as caught:
        yamlfile.parse(text, "f")
    assert caught.value.place == Place("f", line)


def test_alias_expansion_and_size_are_limited():
    lines = ["a0: &a0 x", *(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 10}]" for n in range(1, 12))]
    for text in ("\n".join(lines), "#" * (yamlfile.MAX_BYTES + 1)):
        with pytest.raises(TrtxError, match="limit"):
            yamlfile.parse(text, "f")


@pytest.mark.parametrize(
    ("text", "slip", "remedy"),
    [
        ("{conf:0.6}", "`conf:0.6` has no space", "`conf: 0.6`"),
        ("{size: 64, act:relu}", "`act:relu` has no space", "`act: relu`"),
        ("{0:cat, 1:dog}", "`0:cat` has no space", "`0: cat`"),
        ("{conf: 0,6, iou: 0.5}", "`conf: 0,6` ends the value at 0", "write 0.6"),
        ("{conf: 0,6, iou: 0,6}", "`conf: 0,6` ends the value at 0", "write 0.6"),
        ("{max_objects: 1,000}", "`max_objects: 1,000` ends the value at 1", "write 1000"),
        ("{mean: 0.485, 0.456, 0.406}", "`mean: 0.485, 0.456, 0.406`", "[0.485, 0.456, 0.406]"),
        ("{mean: 0,485, 0,456, 0,406}", "`mean: 0,485, 0,456, 0,406`", "decimals with a point"),
        ("{y: Conv(x, c=8, k=3)}", "`y: Conv(x, c=8, k=3)`", '"Conv(x, c=8, k=3)"'),
        ("{iou: 0.5, conf=0.6}", "`conf=0.6` is a key with no colon", "`conf: 0.6`"),
        ("{conf 0.6}", "`conf 0.6` is a key with no colon", "`conf: 0.6`"),
        ("{0.4, 0.5}", "`0.4` is a key with no colon", "[a, b]"),
        ("1\nsize:640\nbatch: 2", "`size:640` has no space", "`size: 640`"),
        ("\n  conf:0.6\n  iou: 0.5", "`conf:0.6` has no space", "`conf: 0.6`"),
    ],
)
def test_a_slip_is_shown_with_its_repair(text, slip, remedy):
    with pytest.raises(TrtxError) as caught:
        yamlfile.parse(f"# a note\na: {text}", "f")
    assert slip in caught.value.cause
    assert remedy in caught.value.hints[-1]
    assert caught.value.place.line == 2 + ("\n" in text)


def test_braces_may_hold_blanks_ranges_and_json():
    text = '{a: , 0: , b, batch: 1:4:8, "c":1,d: 2,e: "x, y", f: {}, g: []}'
    blanks = {"a": None, "0": None, "b": None, "f": {}, "g": []}
    assert yamlfile.parse(text, "f").data == blanks | {"batch": "1:4:8", "c": "1", "d": "2", "e": "x, y"}
