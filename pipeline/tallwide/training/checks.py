"""What can be refused before any row is read."""

from tallwide.augment.noise import check_noise
from tallwide.data.prepare import check_roles
from tallwide.data.roles import Roles
from tallwide.data.source import Source
from tallwide.errors import InputError
from tallwide.learners.parameters import check_parameters
from tallwide.settings.schema import Settings
from tallwide.team import Team
from tallwide.training.sizing import check_memory


def check_job(source: Source, settings: Settings) -> Roles:
    roles = check_roles(source, settings)
    check_noise(settings.augment, roles.kinds, roles.predictors)
    numeric = [name for name in roles.predictors if roles.kinds[name] == "number"]
    check_parameters(settings.model, numeric, roles.predictors)
    if settings.cluster.worker_port:
        import xgboost

        if tuple(map(int, xgboost.__version__.split(".")[:2])) < (3, 3):
            raise InputError(
                f"cluster.worker_port needs XGBoost 3.3, and so Python 3.12; this is {xgboost.__version__}."
            )
    return roles


def check_cluster(source: Source, settings: Settings, team: Team) -> None:
    rows = 1 if source.filters else max(1, int(source.rows * (1 - settings.split.test)))
    check_memory(settings, team.members, rows, len(check_roles(source, settings).predictors), 0)
