"""The [berth] section of nova.conf. SIGHUP reloads all of it."""

from oslo_config import cfg, types

OPTS: list[cfg.Opt] = [
    cfg.ListOpt(
        "urls",
        item_type=types.URI(schemes=["http", "https"]),
        default=["http://127.0.0.1:8790"],
        mutable=True,
        help="Berth's replicas. The one that answered last is asked first.",
    ),
    cfg.StrOpt("token", secret=True, mutable=True, help="A Berth token that may ask for decisions."),
    cfg.StrOpt(
        "token_file",
        mutable=True,
        help="A file that holds the token. It is read at each call, and only when `token` is not set.",
    ),
    cfg.StrOpt(
        "ca_file",
        mutable=True,
        help="PEM certificates to trust for https URLs, in place of the system's.",
    ),
    cfg.FloatOpt(
        "deadline",
        default=10.0,
        min=0.1,
        mutable=True,
        help="Seconds that one scheduling round may spend on Berth, over all its replicas.",
    ),
    cfg.StrOpt(
        "mode",
        default="enforce",
        choices=[
            ("enforce", "Berth chooses the hosts."),
            ("shadow", "Berth records what it would choose, and Nova's own weighers choose."),
            ("off", "Berth is not asked."),
        ],
        mutable=True,
        help="What Berth's answer counts for.",
    ),
    cfg.ListOpt(
        "enforce_projects",
        default=[],
        mutable=True,
        help="Ids of projects for which Berth chooses the hosts even though the mode is `shadow`.",
    ),
    cfg.BoolOpt(
        "ask_first",
        default=False,
        mutable=True,
        help="Ask Berth before Placement, so that Nova loads only a few hosts. It patches Nova's scheduler.",
    ),
    cfg.StrOpt(
        "on_outage",
        default="refuse",
        choices=[
            ("refuse", "Fail the request, so that isolation rules hold."),
            ("open_pool", "Let projects that have no rule boot in the open pool, and refuse the others."),
            ("pass", "Schedule without Berth, which can break isolation rules."),
        ],
        mutable=True,
        help="What to do when the mode is `enforce` and no replica answers.",
    ),
    cfg.StrOpt(
        "state_dir",
        default="$state_path/berth",
        mutable=True,
        help="Where the open pool's grant is kept. It must be this scheduler's own, and outlast restarts.",
    ),
    cfg.FloatOpt(
        "sync_interval",
        default=10.0,
        min=0.1,
        mutable=True,
        help="Seconds between calls to renew the open pool's grant.",
    ),
]

CONF = cfg.CONF
CONF.register_opts(OPTS, group="berth")


def mode_for(project: str) -> str:
    mode: str = CONF.berth.mode
    listed = {_plain(each) for each in CONF.berth.enforce_projects}
    return "enforce" if mode == "shadow" and _plain(project) in listed else mode


def _plain(project: str) -> str:
    return project.replace("-", "").lower()


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    """The entry point of oslo-config-generator and oslo-config-validator."""
    return [("berth", OPTS)]
