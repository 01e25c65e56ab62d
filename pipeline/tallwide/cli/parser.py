"""The commands and their flags. Imports nothing heavy, so that help is instant."""

import argparse

from tallwide.settings.flags import FLAGS, FLAGS_OF


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tallwide",
        description="Model tables too large for memory, and learn whether more data would help.",
    )
    parser.add_argument("--version", action="store_true", help="show the version")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    _command(commands, "demo", "run on real flight data (needs the demo extra)")
    _command(commands, "inspect", "show a table's rows, files and columns", "data")
    _command(commands, "train", "train a model, test it and save it", "data")
    _command(commands, "compare", "choose among learners by resampling, and save the winner", "data")
    predict = _command(commands, "predict", "write a prediction for each row", "model_path", "data")
    explain = _command(
        commands, "explain", "write each row's contributions and reasons", "model_path", "data"
    )
    for each in (predict, explain):
        each.add_argument(
            "--keep",
            action="append",
            default=[],
            metavar="COLUMN",
            help="copy a column to the output (repeats)",
        )
    _command(commands, "evaluate", "measure a model on rows that have the target", "model_path", "data")
    _command(
        commands, "monitor", "report drift in new rows, with or without the target", "model_path", "data"
    )
    _command(commands, "export", "write a model as one ONNX file", "model_path", "levels")
    study = commands.add_parser("study", help="measure what limits the model")
    studies = study.add_subparsers(dest="study", metavar="STUDY", required=True)
    _command(studies, "size", "would more rows or more predictors help?", "data")
    _command(studies, "noise", "how much of the error is noise?", "data")
    _command(studies, "variance", "which factors make a measurement vary?", "data")
    _command(studies, "bins", "what does cutting the outcome into classes cost?", "data")
    _command(studies, "local", "would a model for each segment do better?", "data")
    submit = _command(commands, "submit", "run the job that a file describes", "job")
    submit.add_argument("--detach", action="store_true", help="leave it running beside the scheduler")
    jobs = _command(commands, "jobs", "follow or cancel detached jobs")
    jobs.add_argument("action", choices=["list", "status", "log", "cancel"])
    jobs.add_argument("name", nargs="?", metavar="ID", help="default: the latest job")
    _command(commands, "retrain", "train again, and promote the model unless it is worse", "job")
    schedule = _command(commands, "schedule", "retrain on a timetable", "job")
    either = schedule.add_mutually_exclusive_group()
    either.add_argument(
        "--install", action="store_true", help="install the entry, instead of only printing it"
    )
    either.add_argument("--remove", action="store_true", help="remove the entry")
    models = _command(
        commands, "models", "list a store's versions, or change the current one or the data it takes"
    )
    models.add_argument("store", metavar="STORE", help="a folder or URL")
    models.add_argument("action", choices=["list", "promote", "rollback", "accept", "exclude", "include"])
    models.add_argument(
        "name", nargs="?", metavar="NAME", help="the version to promote, or the files to exclude"
    )
    return parser


def _command(
    commands: "argparse._SubParsersAction[argparse.ArgumentParser]", name: str, purpose: str, *inputs: str
) -> argparse.ArgumentParser:
    parser = commands.add_parser(
        name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}", allow_abbrev=False
    )
    if "model_path" in inputs:
        parser.add_argument("model_path", metavar="MODEL", help="a model folder, or a store")
    if "data" in inputs:
        parser.add_argument(
            "data",
            nargs="?",
            metavar="DATA",
            help="a file, folder, quoted glob or URL: Parquet, CSV, Delta or Iceberg",
        )
    if "levels" in inputs:
        parser.add_argument(
            "data", nargs="?", metavar="DATA", help="for a model from before 0.6: its training data"
        )
    for keyword in FLAGS_OF[name]:
        flag = FLAGS[keyword]
        if (name, keyword) == ("export", "out"):
            flag = flag._replace(metavar="FILE", help="the ONNX file to write")
        action = "append" if flag.repeats else "store"
        parser.add_argument(
            f"--{keyword.replace('_', '-')}", action=action, metavar=flag.metavar, help=flag.help
        )
    if "out" in FLAGS_OF[name]:
        parser.add_argument(
            "--overwrite", action="store_true", default=None, help="replace --out, if tallwide wrote it"
        )
    if "job" in inputs:
        parser.add_argument("config", metavar="JOB", help="a TOML job file")
    else:
        parser.add_argument("--config", metavar="FILE", help="a TOML job file; flags override it")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="any setting, such as model.rounds=200 (repeats)",
    )
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")
    return parser
