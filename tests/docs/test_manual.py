"""Checks the commands, job files, Python snippets and generated tables of the README and `docs/`."""

import re
import shlex
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import click
import pytest
import yaml
from click.testing import CliRunner

from fmlp_core.synthetic import generate_lesion
from fmlp_jobs import cli
from fmlp_jobs.commands.demo import DEMO_SEED_COUNT
from fmlp_jobs.inputs.job_file import load_job_config
from scripts import generate_docs
from tests.support.archive import read_table, write_lesion_images
from tests.support.command import run_fmlp
from tests.support.paths import REPOSITORY_ROOT

README = REPOSITORY_ROOT / "README.md"
PAGES = [README, *sorted((REPOSITORY_ROOT / "docs").glob("*.md"))]
BUNDLED_JOB_FILES = {path.name: path for path in sorted((REPOSITORY_ROOT / "jobs").glob("*.yaml"))}
CODE_BLOCK_PATTERN = re.compile(r"^```(?P<language>\w*)\n(?P<code>.*?)^```", re.MULTILINE | re.DOTALL)
# `fmlp` at the start of a line or as the last component of a path, with its arguments up to an unquoted | or >.
COMMAND_LINE_PATTERN = re.compile(r"(?:^[#\s]*|/bin/)fmlp (?P<arguments>(?:'[^'\n]*'|[^\n|>])*)", re.MULTILINE)
IMAGE_COUNT = 8


@dataclass(frozen=True)
class Example:
    """A code block or a command line, and the file that contains it."""

    path: Path
    text: str

    def __str__(self):
        return f"{self.path.name}: {self.text.splitlines()[0][:60]}"


def find_code_blocks(*languages):
    return [
        Example(page, match["code"])
        for page in PAGES
        for match in CODE_BLOCK_PATTERN.finditer(page.read_text())
        if match["language"] in languages
    ]


def find_command_lines():
    """Return the arguments of each `fmlp` command in a shell code block or in a comment of a bundled job file."""
    sources = find_code_blocks("sh", "") + [Example(path, path.read_text()) for path in BUNDLED_JOB_FILES.values()]
    return [
        Example(source.path, match["arguments"])
        for source in sources
        for match in COMMAND_LINE_PATTERN.finditer(source.text.replace("\\\n", " "))
    ]


def find_inline_commands():
    """Return the arguments of each inline code span that starts with `fmlp `. They may be incomplete."""
    return [
        Example(page, arguments)
        for page in PAGES
        for arguments in re.findall(r"`fmlp ([^`]+)`", CODE_BLOCK_PATTERN.sub("", page.read_text()))
    ]


def split_arguments(command_line):
    return shlex.split(command_line.text, comments=True)


COMMAND_LINES = find_command_lines()
README_COMMANDS = [split_arguments(command_line) for command_line in COMMAND_LINES if command_line.path == README]
JOB_FILES = [block for block in find_code_blocks("yaml") if "apiVersion" not in yaml.safe_load(block.text)]
PYTHON_SNIPPETS = find_code_blocks("python")


def write_example_job_file(directory):
    """Write the job file of `commands.md`, which the manual refers to as `job.yaml`."""
    job_text = next(block.text for block in JOB_FILES if block.path.name == "commands.md")
    (directory / "job.yaml").write_text(job_text)


def test_examples_are_found():
    assert README_COMMANDS and JOB_FILES and PYTHON_SNIPPETS and find_inline_commands()
    assert {"run", "submit", "segmenter"} <= {split_arguments(command_line)[0] for command_line in COMMAND_LINES}


@pytest.mark.parametrize("page_name", generate_docs.PAGE_UPDATERS)
def test_generated_tables_are_up_to_date(page_name):
    assert (generate_docs.DOCS_DIRECTORY / page_name).read_text() == generate_docs.render_page(page_name), "make docs"


@pytest.mark.parametrize("job_file", JOB_FILES, ids=str)
def test_job_file_is_valid(job_file, tmp_path):
    (tmp_path / "job.yaml").write_text(job_file.text)
    assert load_job_config(tmp_path / "job.yaml", {}).out


@pytest.mark.usefixtures("restore_sigterm_handler")
@pytest.mark.parametrize("command_line", COMMAND_LINES, ids=str)
def test_command_line_produces_valid_config(command_line, tmp_path, monkeypatch):
    configs = []
    monkeypatch.setattr(cli.generator, "execute_job", configs.append)
    submit_client = SimpleNamespace(submit_job=lambda config, address, wait: configs.append(config))
    monkeypatch.setitem(sys.modules, "fmlp_jobs.commands.submit.client", submit_client)
    monkeypatch.chdir(tmp_path)
    write_example_job_file(tmp_path)
    arguments = [str(BUNDLED_JOB_FILES.get(Path(word).name, word)) for word in split_arguments(command_line)]

    result = CliRunner().invoke(cli.main, arguments)

    assert result.exit_code == 0, result.output
    assert len(configs) == 1 or "--help" in arguments


@pytest.mark.parametrize("inline_command", find_inline_commands(), ids=str)
def test_inline_command_and_its_options_exist(inline_command):
    command, words = cli.main, inline_command.text.split()
    while isinstance(command, click.Group) and words and not words[0].startswith("-"):
        command = command.commands[words.pop(0)]
    valid_options = {name for parameter in command.get_params(click.Context(command)) for name in parameter.opts}
    assert set(re.findall(r"--[\w-]+", inline_command.text)) <= valid_options


@pytest.fixture(scope="module")
def quick_start_directory(tmp_path_factory):
    """A working directory in which the README's commands that need no labels have run on generated images."""
    directory = tmp_path_factory.mktemp("quick-start")
    write_lesion_images(directory / "images", range(IMAGE_COUNT))
    image_paths = sorted((directory / "images").iterdir())
    image_paths[0] = image_paths[0].rename(directory / "images/lesion.jpg")
    metadata_rows = "".join(f"{path.stem},dermoscopic\n" for path in image_paths)
    (directory / "images/metadata.csv").write_text(f"image_id,image_type\n{metadata_rows}")
    write_example_job_file(directory)
    for arguments in README_COMMANDS:
        if "--labels" not in arguments:
            run_fmlp(*arguments, cwd=directory)
    return directory


def test_readme_commands_write_tables_and_pages(quick_start_directory):
    output_directory = quick_start_directory / "results"
    assert read_table(output_directory, "predictions")["p_irregular"].count() == IMAGE_COUNT
    assert (output_directory / "reports/index.html").is_file()
    assert (output_directory / "reports/review.html").is_file()


def test_readme_commands_with_labels_run_on_demo_results(demo_run, tmp_path):
    """With the demo's images, labels and seed count, they reuse its training instead of running Ray Train again."""
    (tmp_path / "images").symlink_to(demo_run.image_directory)
    shutil.copytree(demo_run.output_directory, tmp_path / "results")
    commands_with_labels = [arguments for arguments in README_COMMANDS if "--labels" in arguments]
    assert commands_with_labels
    for arguments in commands_with_labels:
        label_file_name = arguments[arguments.index("--labels") + 1]
        shutil.copy(demo_run.output_directory / "generated/labels.csv", tmp_path / label_file_name)
        output = run_fmlp(*arguments, "--seeds", DEMO_SEED_COUNT, cwd=tmp_path)
        assert "Training: skipped" in output
        assert str(tmp_path / "results/reports/index.html") in output


@pytest.mark.parametrize("snippet", PYTHON_SNIPPETS, ids=str)
def test_python_snippet_runs(snippet, quick_start_directory, monkeypatch):
    monkeypatch.chdir(quick_start_directory)
    image, mask = generate_lesion(0, irregular=True)  # snippets may use these two variables without defining them
    exec(compile(snippet.text, str(snippet.path), "exec"), {"image": image, "mask": mask})
