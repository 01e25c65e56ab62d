import pytest

from tallwide import InputError
from tallwide.cli.commands import _options
from tallwide.cli.parser import build_parser
from tallwide.settings.sources import job_settings


def test_file_then_flags_then_set(tmp_path):
    job = tmp_path / "job.toml"
    job.write_text('\ufeffseed = 1\r\n[data]\r\npath = "rows"\r\ntarget = "a"\r\n[model]\r\nrounds = 5\r\n')
    line = ["train", "--set", "seed=3", "--seed", "2", "--target", "b", "--config", str(job)]
    line += ["--set", "augment.noise.sensor.1=0.5", "--set", "split.group=2024", "--model", "boosted"]
    settings = job_settings(**_options(build_parser().parse_args(line)))
    assert (settings.seed, settings.data.target, settings.model.rounds) == (3, "b", 5)
    assert settings.data.path == str(tmp_path / "rows")
    assert settings.augment.noise == {"sensor.1": 0.5} and settings.split.group == "2024"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"model.round": 3}, "Did you mean 'model.rounds'"),
        ({"modle": {"rounds": 3}}, "Did you mean 'model.rounds'"),
        ({"rounds": 3}, "Did you mean 'model.rounds'"),
        ({"split.test": 20}, "split.test = 20.*less than 1"),
        ({"task": "ranking"}, "'regression' or 'classification'"),
        ({"memory_limit": "4"}, "unit"),
        ({"filter": "a > 1 and b < 2"}, "one comparison"),
        ({"time_column": "t", "group": "g"}, "choose one"),
    ],
)
def test_mistakes_name_the_key_and_the_cure(overrides, message):
    with pytest.raises(InputError, match=message):
        job_settings(**overrides)


def test_saved_settings_hold_no_credentials():
    settings = job_settings(
        **{"data.path": "https://me:hunter2@host/t?sig=hunter2", "storage": {"secret": "hunter2"}}
    )
    assert "hunter2" not in str(settings.public())
