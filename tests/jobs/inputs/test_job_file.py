"""Parsing and validation of job files and overrides."""

import pytest

from fmlp_jobs import UsageError
from fmlp_jobs.inputs.job_file import load_job_config, parse_overrides
from tests.support.paths import REPOSITORY_ROOT

JOB_TEXT = "source: images\nout: results\nlimit: 10\npositive: no\nwhere:\n  image_type: dermoscopic\n"


def load_job_text(tmp_path, text, encoding="utf-8", **overrides):
    (tmp_path / "job.yaml").write_bytes(text.encode(encoding))
    return load_job_config(tmp_path / "job.yaml", overrides)


@pytest.mark.parametrize("path", sorted((REPOSITORY_ROOT / "jobs").glob("*.yaml")), ids=lambda path: path.name)
def test_bundled_job_file_is_valid(path):
    assert load_job_config(path, {}).command in ("run", "segmenter train")


def test_values_are_typed_by_config_not_by_yaml(tmp_path):
    config = load_job_text(tmp_path, JOB_TEXT)
    assert (config.command, config.limit, config.positive) == ("run", 10, ("no",))
    assert config.where == ("image_type=dermoscopic",)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (JOB_TEXT.replace("\n", "\r\n"), "utf-8-sig"),
        (JOB_TEXT, "utf-16"),
        ("---\n# comment\n\n" + JOB_TEXT.replace("limit", "LIMIT") + "labels:\n", "utf-8"),
        (JOB_TEXT.replace("\n  image_type: ", " image_type="), "utf-8"),
    ],
)
def test_encoding_and_syntax_variants_give_equal_configs(tmp_path, text, encoding):
    assert load_job_text(tmp_path, text, encoding) == load_job_text(tmp_path, JOB_TEXT)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (JOB_TEXT + "lables: a.csv", "Did you mean 'labels'"),
        (JOB_TEXT + "command: extrac", "Did you mean 'extract'"),
        (JOB_TEXT + "Limit: 5", "given twice"),
        (JOB_TEXT + "gpus: [1, 2]", "'gpus' takes one value, but is given 2"),
        (JOB_TEXT + "masks: &loop [*loop]", "aliases expanded"),
        pytest.param(JOB_TEXT + "masks: " + "[" * 600, "nested too deeply", id="deep nesting"),
        (JOB_TEXT + "gpus: many", "'gpus' is not valid"),
        (JOB_TEXT + "protocol: paper\nstudy: true", "'study' is not valid: it requires the default protocol"),
        ("source: images", "requires 'out'"),
        ("- source\n- out", "'key: value' lines"),
        ("source: [images\nout: x", "not valid YAML"),
    ],
)
def test_invalid_job_file_raises_usage_error_with_cause(tmp_path, text, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        load_job_text(tmp_path, text)


def test_nested_aliases_are_rejected_before_they_are_expanded(tmp_path):
    levels = [f"  k{level}: &a{level} [{', '.join([f'*a{level - 1}'] * 9)}]" for level in range(1, 12)]
    with pytest.raises(UsageError, match="aliases expanded"):
        load_job_text(tmp_path, "\n".join(["source: images", "out: results", "where:", "  k0: &a0 x", *levels]))


def test_alias_of_a_value_is_accepted(tmp_path):
    assert load_job_text(tmp_path, "source: &images images\nmasks: *images\nout: results").masks == "images"


def test_override_that_takes_one_value_is_rejected_when_repeated(tmp_path):
    with pytest.raises(UsageError, match="'limit' takes one value"):
        load_job_text(tmp_path, JOB_TEXT, **parse_overrides(["limit=1", "Limit=2"]))


def test_credentials_in_uri_are_rejected_and_not_echoed(tmp_path):
    with pytest.raises(UsageError, match="must not contain credentials") as error_info:
        load_job_text(tmp_path, JOB_TEXT, out="s3://user:secret@bucket/results")
    assert "secret" not in str(error_info.value)


def test_overrides_replace_repeat_and_remove_keys(tmp_path):
    overrides = parse_overrides(["out=a=b", "where=x=1", "where=x=2", "limit="])
    config = load_job_text(tmp_path, JOB_TEXT, **overrides)
    assert (config.out, config.where, config.limit) == ("a=b", ("x=1", "x=2"), None)
