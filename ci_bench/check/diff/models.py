"""Finds which model a step gives its agent, and what else it starts it with. Shell is searched, but never evaluated."""

import json
import re
from collections.abc import Sequence

from msgspec import structs

from ci_bench.check.diff.instructions import AgentSettings
from ci_bench.check.diff.jobs import Job, Step, Workflow, get_strings
from ci_bench.core.parse import lookup
from ci_bench.github.workflow_file import YamlMap, as_list, as_map, get_inputs

_MODEL_KEY = re.compile(r"(?i)((anthropic|claude|codex|openai|gemini|opencode)_)?model")
_AGENT_VARIABLES = ("ANTHROPIC_MODEL", "GEMINI_MODEL")  # the agents read these by themselves
_ARGUMENT_INPUTS = ("claude_args", "codex-args", "claude_env", "args")
_CLAUDE_ACTION = re.compile(r"(?i)claude-code(-base)?-action")
_LAUNCH = re.compile(  # as opposed to a step that installs the agent
    rf"{_CLAUDE_ACTION.pattern}|codex-action|run-gemini-cli"
    r"|\b(claude|codex|gemini|opencode)\b[^\n;&]{0,300}\s(-p|--print|--prompt|exec|run)\b"
)

# An expression, a shell variable, or a name.
_VALUE = r"""["']?(\$\{\{[^}]{0,200}\}\}|\$\{[^}]{1,200}\}|\$\(?\w+|\w[\w./:@\[\]-]*)"""
_LONG_OPTION = re.compile(rf"""(?<![\w-])--model[= \t]+{_VALUE}["']?""")
_SHORT_OPTION = re.compile(rf"\b(?:codex|gemini|opencode)\b[^\n]{{0,300}}?\s-m[= \t]+{_VALUE}")
_INLINE_SETTING = re.compile(  # model=NAME, "model": NAME, or "model": {"name": NAME
    rf"""(?<![\w-])(?:model|ANTHROPIC_MODEL|GEMINI_MODEL)"?(?:=|(?<=")\s*:\s*(?:\{{\s*"name"\s*:\s*)?){_VALUE}"""
)
_SUBAGENTS = re.compile(r"--agents[= ]+'[^']*'")
_ASSIGNMENT = re.compile(rf"(?<![\w-])(\w+)={_VALUE}")
_SHELL_VARIABLE = re.compile(r"\$\{?(?P<name>\w+)(?::-(?P<default>[^}]+))?\}?")
_MATRIX_VALUE = re.compile(r"\$\{\{ matrix\.([\w-]+) \}\}")
_FALLBACK = re.compile(r"\$\{\{.{1,300}\|\| '([^']+)' \}\}")
_JSON_TOKEN = re.compile(r"""(?P<string>"(?:\\.|[^"\\])*+"?)|(?P<expression>\$\{\{.{0,300}?\}\})|//.*""")


def find_models(steps: list[Step], repository: AgentSettings) -> list[str | None]:
    """Returns the models of each step that starts an agent. None is the agent's default."""
    launches = [step for step in steps if _LAUNCH.search(_command(step)) or names_model(step)]
    models: list[str | None] = []
    for step in launches or steps:
        places = _places(step, repository)
        models += [model for name in places[0] for model in _resolve(name, step)] if places else [None]
    return models


def names_model(step: Step) -> bool:
    """Whether the step's own script or inputs do."""
    return bool(_places(Step(step.node, structs.replace(step.scope, env={}))))


def _places(step: Step, repository: AgentSettings | None = None) -> list[list[str]]:
    """Returns the names in each place that gives the step a model. An earlier place overrides the later ones."""
    uses, inputs, command = str(step.node.get("uses")), get_inputs(step.node), _SUBAGENTS.sub("", _command(step))
    variables = step.scope.env | dict(_assignments(step))
    settings = as_map(_parse_json(inputs.get("settings")))
    in_input, in_caller = _under_model_keys(inputs), _under_model_keys(_unfilled_inputs(step))
    in_settings = [lookup(settings, "model"), lookup(settings, "model.name")]
    in_file = [repository.model] if repository else []
    on_command_line: list[Sequence[object]] = [
        _LONG_OPTION.findall(command) + _SHORT_OPTION.findall(command),
        _INLINE_SETTING.findall(command),
        in_file if repository and repository.is_variable else [],  # the settings' `env` overrides the shell's
        [lookup(settings, "env.ANTHROPIC_MODEL")],
    ]
    places: list[Sequence[object]]
    if _CLAUDE_ACTION.search(uses):
        # Only the versions without `claude_args` have a `model`. `settings` become the user's, below the repository's.
        in_input = [] if "claude_args" in inputs else in_input
        places = [in_input, [variables.get("ANTHROPIC_MODEL")], *on_command_line, in_caller, in_file, in_settings]
    elif "codex-action" in uses:
        places = [in_input, *on_command_line, in_caller, in_file]
    else:
        in_file = [] if settings else in_file  # run-gemini-cli writes its `settings` over that file
        places = [in_input, *on_command_line, in_settings, _under_model_keys(variables), in_caller, in_file]
    names = [[each for name in place for each in _expand(name, step)] for place in places]
    return list(filter(None, names))


def _expand(name: object, step: Step) -> list[str]:
    """Returns a name, or each value of a shell variable, since a script may set it in several branches."""
    names, queue = [], [name.strip()] if name and isinstance(name, str) else []
    for text in queue:
        values = []
        if variable := _SHELL_VARIABLE.fullmatch(text):
            assigned = [value for key, value in _assignments(step) if key == variable["name"] and value not in queue]
            given = step.scope.env.get(variable["name"]) or variable["default"]
            values = assigned or ([given] if given and given not in queue else [])
        queue += values
        if not values:
            names.append(text)
    return names


def _assignments(step: Step) -> list[tuple[str, str]]:
    return _ASSIGNMENT.findall(_command(step)) if "run" in step.node else []


def _resolve(name: str, step: Step) -> list[str]:
    """Returns a matrix's values, or the fallback of an expression, or else the name unchanged."""
    if found := _MATRIX_VALUE.fullmatch(name):
        matrix = as_map(step.scope.matrix)
        included = [as_map(leg).get(found[1]) for leg in as_list(matrix.get("include"))]
        return [each for each in as_list(matrix.get(found[1])) + included if isinstance(each, str)] or [name]
    return [found[1] if (found := _FALLBACK.fullmatch(name)) else name]


def find_pickers(workflow: Workflow, job: Job, step: Step) -> tuple[str, list[Step]]:
    """Returns the text that may pick the step's model while the workflow runs, and the earlier steps that it is from.

    Both are empty if the files say what the model is.
    """
    places = _places(step)
    if places:
        is_written = not any("||" in name or "$" in _resolve(name, step)[0] for name in places[0])
        text = "" if is_written else str(places)
    else:  # then a step's output among the arguments may hold it
        arguments = [str(get_inputs(step.node).get(key)) for key in (*_ARGUMENT_INPUTS, "settings")]
        text = " ".join(re.findall(r"\b(?:steps|needs|env)\.[\w.-]+", " ".join(arguments)))
    reads_unknown_variable = bool(re.search(r"\benv\.|\$\{?\w", text))

    pickers = []
    for each in [job, *(workflow.jobs[key] for key in workflow.needed_by(job))]:
        if each is not job and "needs." in text:
            text += str(each.outputs)
        for earlier in reversed(job.steps[: job.steps.index(step)] if each is job else each.steps):
            # `uses` is left out, so that a new version of an action does not count.
            script = f"{earlier.node.get('run')} {sorted(get_inputs(earlier.node).items())}"
            sets_variables = each is job and re.search("GITHUB_ENV|exportVariable", script)
            is_read = any(f"steps.{step_id}." in text for step_id in earlier.scope.ids)
            if is_read or (sets_variables and (reads_unknown_variable or "model" in script.lower())):
                pickers.append(earlier)
                text += f"{script} {earlier.scope.conditions} {sorted(earlier.scope.env.items())}"
        if "matrix." in text:
            text += str(each.scope.matrix)
    defaults = [value for name, value in sorted(workflow.defaults.items()) if f"inputs.{name}" in text]
    return text + " ".join(defaults), pickers


def describe_launch(step: Step) -> list[object]:
    """Returns what an agent is started with, for comparing. Its prompt and the names of models are left out."""
    env = {key: value for key, value in step.scope.env.items() if key not in _AGENT_VARIABLES}
    inputs = _unfilled_inputs(step) | get_inputs(step.node)
    others = {key: value for key, value in inputs.items() if key != "prompt" and not _MODEL_KEY.fullmatch(key)}
    for key in _ARGUMENT_INPUTS:
        others[key] = _LONG_OPTION.sub("", _arguments(step, key)).split()
    settings = as_map(_parse_json(inputs.get("settings")))
    if settings or not inputs.get("settings"):  # otherwise it is a file's path
        model, settings_env = as_map(settings.get("model")), as_map(settings.get("env"))
        others["settings"] = settings | {"model": model | {"name": ""}, "env": settings_env | {"ANTHROPIC_MODEL": ""}}
    return [
        step.node.get("uses"),
        _command(step).split() if "run" in step.node else None,
        step.scope.matrix,
        env,
        others,
    ]


def _command(step: Step) -> str:
    """Returns the step's script, or its action and arguments as one line."""
    arguments = "\n".join(_arguments(step, key) for key in _ARGUMENT_INPUTS)
    lines = f"{step.node.get('run', '')}\n{arguments}".replace("\\\n", " ").split("\n")
    kept = [line for line in lines if not re.match(r"\s*(#|ci-bench (?!guard))", line)]
    return " ".join([str(step.node["uses"]), *kept]) if "uses" in step.node else "\n".join(kept)


def _arguments(step: Step, key: str) -> str:
    text = get_strings(get_inputs(step.node)).get(key, "")
    return " ".join(map(str, words)) if isinstance(words := _parse_json(text), list) else text


def _parse_json(text: object) -> object:
    """Returns None if it is not JSON. Comments are dropped, and an expression outside a string becomes a string."""

    def as_json(token: re.Match[str]) -> str:
        return json.dumps(token["expression"]) if token["expression"] else token["string"] or ""

    try:
        return json.loads(_JSON_TOKEN.sub(as_json, str(text)))
    except (ValueError, RecursionError):
        return None


def _unfilled_inputs(step: Step) -> dict[str, str]:
    """Returns the caller's inputs that the step uses in expressions which cannot be evaluated."""
    used = re.findall(r"inputs\.([\w-]+)", str(step.node))
    return {name: value for name, value in step.scope.inputs.items() if name in used}


def _under_model_keys(values: YamlMap) -> list[object]:
    return [value for key, value in values.items() if _MODEL_KEY.fullmatch(key)]
