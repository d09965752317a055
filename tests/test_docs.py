"""The manual's links lead somewhere, and its commands and samples are ones that the real programs take."""

import json
import re
import shlex
import subprocess
from urllib.parse import unquote

import pytest
import yaml
from markdown_it import MarkdownIt

from harness.paths import BERTH_BIN, ROOT
from harness.scratch import Scratch, run

MARKDOWN = MarkdownIt().enable("table")
PAGES = sorted([*ROOT.glob("README.md"), *ROOT.glob("docs/*.md")])
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def tokens(page, *types):
    blocks = MARKDOWN.parse(page.read_text())
    return [token for block in blocks for token in (block, *(block.children or ())) if token.type in types]


def samples(page, language):
    return [fence.content for fence in tokens(page, "fence") if fence.info == language]


def shell_lines(page):
    return [line for sample in samples(page, "sh") for line in sample.replace("\\\n", " ").splitlines()]


def code_lines(page):
    """Each line of shell and each span of inline code."""
    return shell_lines(page) + [span.content for span in tokens(page, "code_inline")]


def anchors(page):
    blocks = MARKDOWN.parse(page.read_text())
    titles = [blocks[n + 1].content for n, block in enumerate(blocks) if block.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.fixture(scope="module")
def cloudless():
    """A running Berth's API, and a way to run commands that can reach no service and no cloud."""
    with Scratch.open() as scratch:
        clouds = scratch.home / "clouds.yaml"
        clouds.write_text("clouds: {}\n")
        env = {"HOME": scratch.home, "OS_CLOUD": "none", "OS_CLIENT_CONFIG_FILE": clouds}
        env |= {"OS_CLIENT_SECURE_FILE": clouds, "BERTH_URL": scratch.url("prometheus")}

        def command(*words):
            options = {"env": env, "cwd": scratch.home, "timeout": 120, "stdin": subprocess.DEVNULL}
            return subprocess.run([BERTH_BIN, *words], capture_output=True, text=True, **options)

        yield scratch.start_berth(), command


@each_page
def test_links_and_make_targets_exist(page):
    for link in tokens(page, "link_open", "image"):
        url = unquote(link.attrs.get("href") or link.attrs["src"])
        if "://" not in url:
            path, _, anchor = url.partition("#")
            target = page.parent / path if path else page
            assert target.exists(), url
            assert not anchor or anchor in anchors(target), url
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.M)
    for line in code_lines(page):
        assert set(re.findall(r"^make ([\w-]+)", line)) <= set(targets), line


def berth_commands(lines):
    for line in lines:
        if found := re.search(
            r"(?:^|\$\(|&& |\| )(?:sudo (?:-\S+ \w+ )*)?(?:\w+=\S+ )*(?:\S+/)?berth (.*)", line
        ):
            lexer = shlex.shlex(found[1], posix=True, punctuation_chars="|;&<>)")
            lexer.whitespace_split = True
            words = []
            for word in lexer:
                if word[0] in "|;&<>)":
                    break
                # A synopsis puts what is optional in brackets.
                words.append(word.strip("[]…").removesuffix("..."))
            yield words


def complaint(command, words, *, whole):
    """The parser reads every word before it gets to --help, and then runs nothing."""
    done = command(*words, "--help")
    if done.returncode == 0:
        return (
            "it needs a subcommand"
            if whole and re.search(r"^Usage: .*<COMMAND>", done.stdout, re.M)
            else None
        )
    # A placeholder need not be a valid value, and prose may name a part of a command.
    if placeholder := re.search(r"invalid value '(\$?[A-Z_]+)'", done.stderr):
        at = words.index(placeholder[1])
        return complaint(command, words[: at - words[at - 1].startswith("-")] + words[at + 1 :], whole=whole)
    if not whole and f"a value is required for '{words[-1]} " in done.stderr:
        return complaint(command, words[:-1], whole=whole)
    return done.stderr


@each_page
def test_commands_parse(page, cloudless):
    _, command = cloudless
    whole_lines = shell_lines(page)
    for sample in samples(page, "sh"):
        run("bash", "-n", "-c", sample)
    for line in dict.fromkeys(code_lines(page)):
        for words in berth_commands([line]):
            assert not complaint(command, words, whole=line in whole_lines), line


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ("berth sail | less", "sail"),
        ("berth ratios  # all of them", "subcommand"),
        ("sudo berth serve --state-dir DIR --listen ADDR --colour x", "--colour"),
    ],
)
def test_a_wrong_command_is_noticed(line, fault, cloudless):
    (words,) = berth_commands([line])

    assert fault in complaint(cloudless[1], words, whole=True)


@each_page
def test_api_calls_exist(page, cloudless):
    berth, _ = cloudless
    paths = berth.get("/openapi.json")["paths"]
    routes = [(method.upper(), re.sub(r"{\w+}", "[^/]+", path)) for path in paths for method in paths[path]]
    for line in code_lines(page):
        if found := re.match(r"(GET|PUT|POST|PATCH|DELETE) (/v1/[^?,]*)(\?.*)?$", line):
            assert any(found[1] == method and re.fullmatch(path, found[2]) for method, path in routes), line


def check_config(command, path, text):
    """Berth reads its config file, and only then finds that there is no such cloud."""
    path.write_text(text)
    assert "cannot read the cloud" in command("serve", "--config", path).stderr, text


@each_page
def test_samples_load(page, cloudless, tmp_path):
    berth, command = cloudless
    policy_keys = berth.get("/v1/policy").keys()
    for sample in map(json.loads, samples(page, "json")):
        if isinstance(sample, dict) and sample.keys() & policy_keys:
            berth.put("/v1/policy", sample)
    for sample in samples(page, "yaml"):
        assert yaml.safe_load(sample)
    for sample in samples(page, "toml"):
        check_config(command, tmp_path / "berth.toml", sample)


def test_the_config_file_loads_with_every_setting_uncommented(cloudless, tmp_path):
    text, count = re.subn(r"(?m)^#(?=[\w\[])", "", (ROOT / "config/berth.toml").read_text())

    assert count
    check_config(cloudless[1], tmp_path / "berth.toml", text)


def test_nova_takes_the_ini_samples(tmp_path):
    import nova.conf
    from oslo_config import cfg

    import nova_berth.conf  # noqa: F401

    found = [sample for page in PAGES for sample in samples(page, "ini")]
    assert found
    for sample in found:
        (tmp_path / "nova.conf").write_text(sample)
        sections = {}
        cfg.ConfigParser(str(tmp_path / "nova.conf"), sections).parse()
        for section, options in sections.items():
            for name, values in options.items():
                # This converts the value, and refuses an option that nobody has registered.
                group = None if section == "DEFAULT" else section
                nova.conf.CONF.set_override(name, values[-1], group)
                nova.conf.CONF.clear_override(name, group)
