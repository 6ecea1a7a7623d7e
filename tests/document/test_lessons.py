"""Parsing and validation of lesson files."""

from pathlib import Path

import pytest

from lsqstudio import FitError
from lsqstudio.cli import main
from lsqstudio.document.lessons import list_lessons, read_lesson

LESSON_HEADER = 'title = "Mine"\npoints = [[1, 2], [2, 3], [3, 5]]\n'


@pytest.fixture
def load_lesson(tmp_path):
    def load_lesson(text, encoding="utf-8"):
        (tmp_path / "mine.toml").write_text(text, encoding=encoding)
        return read_lesson(tmp_path / "mine.toml")

    return load_lesson


def test_command_lists_ten_lessons_by_name(capsys):
    assert main(["lessons"]) == 0
    names = [line.split()[0] for line in capsys.readouterr().out.splitlines()]
    assert len(set(names)) == 10
    assert all(read_lesson(name).steps for name in names)


@pytest.mark.parametrize("summary", list_lessons(), ids=lambda lesson: lesson.name)
def test_lesson_discloses_simulated_data_and_has_an_exercise_in_every_step(summary):
    steps = read_lesson(summary.name).steps
    assert "simulated" in steps[0].caption or "made-up" in steps[0].caption
    assert all(step.exercise for step in steps)


def test_example_in_the_manual_is_valid(load_lesson):
    manual = (Path(__file__).parents[2] / "docs" / "teaching.md").read_text(encoding="utf-8")
    lesson = load_lesson(manual.split("```toml")[1].split("```")[0])
    assert [len(step.document.pins) for step in lesson.steps] == [0, 1]


def test_unknown_lesson_is_rejected_before_the_window_opens(capsys):
    assert main(["--lesson", "outlier"]) == 1
    assert "outliers" in capsys.readouterr().err


def test_settings_are_inherited_until_overridden(load_lesson):
    first, second, third = load_lesson(
        """
        title = "Mine"
        simulate = { curve = "2*x", points = 7 }
        loss = "huber"
        [[step]]
        say = "One"
        try = "This"
        show = ["squares", "loss"]
        compare = { plain = { loss = "squared" } }
        [[step]]
        say = "Two"
        simulate = { noise = 0 }
        [[step]]
        say = "Three"
        points = [[0, 1]]
        """
    ).steps
    assert (second.aids, second.parts) == ({"squares"}, {"loss"})
    assert [pin.options.loss for pin in first.document.pins] == ["squared"]
    assert (second.exercise, second.document.pins) == ("", ())
    series = second.document.current
    assert len(series) == 7
    assert list(series.y_values) == list(2 * series.x_values)
    assert (third.simulation, third.document.options.loss) == (None, "huber")


def test_data_file_is_relative_to_the_lesson(load_lesson, tmp_path):
    (tmp_path / "class.csv").write_text("Age,Height,Span\n9,1.3,1.2\n12,1.5,1.6\n15,1.7,1.8\n")
    text = 'title = "Größe"\nfile = "class.csv"\nx = "Height"\ny = "Span"\n[[step]]\nsay = "Hi"'
    lesson = load_lesson(text, encoding="utf-8-sig")
    series = lesson.steps[0].document.current
    assert (lesson.title, series.x_names, series.y_name) == ("Größe", ("Height",), "Span")


@pytest.mark.parametrize(
    ("invalid_line", "message"),
    [
        ('modle = "poly(2)"', "modle"),
        ('show = ["sqares"]', "sqares"),
        ('show = ["truth"]', "simulate"),
        ('loss = "huber(-1)"', "huber"),
        ('own_line = "m*x"', "m is not known"),
        ("select = [9]", "no point 9"),
        ('file = "absent.csv"', "absent.csv"),
        ("simulate = { points = 0 }", "points"),
        ("y_range = [3, 1]", "y_range"),
        ('surface = { methods = ["leap"] }', "leap"),
    ],
)
def test_error_names_the_step(load_lesson, invalid_line, message):
    with pytest.raises(FitError, match=rf"(?s)^mine.toml: step 2: .*{message}"):
        load_lesson(f'{LESSON_HEADER}[[step]]\nsay = "a"\n[[step]]\nsay = "b"\n{invalid_line}')


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LESSON_HEADER, "step"),
        ('title = "Mine\n', "line 1"),
        ('title = "a"\n[[step]]\nsay = "b"', "data"),
    ],
)
def test_malformed_file_is_rejected(load_lesson, text, message):
    with pytest.raises(FitError, match=message):
        load_lesson(text)
