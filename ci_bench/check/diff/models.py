"""Finds which model a job's agent gets, and which earlier steps pick it. Shell is searched, but never evaluated."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress

from ci_bench.check.diff.instructions import AgentSettings
from ci_bench.check.diff.jobs import Job, Step, Workflow, get_defaults, get_strings
from ci_bench.core import size_limits
from ci_bench.core.parse import lookup
from ci_bench.github.workflow_file import YamlMap, as_list, as_map, get_inputs

_MODEL_KEY = re.compile(r"(?i)((anthropic|claude|codex|openai|gemini|opencode)_)?model")
_AGENT_VARIABLES = ("ANTHROPIC_MODEL", "GEMINI_MODEL")  # the agents read these by themselves
_ARGUMENT_INPUTS = ("claude_args", "codex-args", "claude_env", "args")
_CLAUDE_ACTION = re.compile(r"(?i)claude-code(-base)?-action")
_LAUNCH = re.compile(  # as opposed to a step that installs the agent
    rf"{_CLAUDE_ACTION.pattern}|codex-action|run-gemini-cli"
    r"|\b(claude|codex|gemini|opencode)\b.{0,300}\s(-p|--print|--prompt|exec|run)\b"
)

_VALUE = r"""["']?(\$\{\{[^}]{0,200}\}\}|\$\{[^}]{1,200}\}|\$\(?\w+|\w[\w./:@\[\]-]*)"""
_LONG_OPTION = re.compile(rf"""(?<![\w-])--model[= \t]+{_VALUE}["']?""")
_SHORT_OPTION = re.compile(rf"\b(?:codex|gemini|opencode)\b[^\n]{{0,300}}?\s-m[= \t]+{_VALUE}")
_INLINE_SETTING = re.compile(
    rf"""(?<![\w-])(?:model|ANTHROPIC_MODEL|GEMINI_MODEL)"?(?:=|(?<=")\s*:\s*(?:\{{\s*"name"\s*:\s*)?){_VALUE}"""
)
_ASSIGNMENT = re.compile(rf"(?<![\w-])([A-Z_]+)={_VALUE}")
_JSON_TOKEN = re.compile(r"""("(?:\\.|[^"\\])*+"?)|(\$\{\{.{0,300}?\}\})|//.*""")

_VARIABLE = re.compile(r"\$\{\{\s*env\.(?P<env>\w+)\s*\}\}|\$\{?(?P<shell>\w+)(?::-(?P<default>[^}]+))?\}?")
_INPUT = re.compile(r"\$\{\{\s*(?:github\.event\.)?inputs\.([\w-]+)\s*\}\}")
_MATRIX_VALUE = re.compile(r"\$\{\{\s*matrix\.([\w-]+)\s*\}\}")
_FALLBACK = re.compile(r"\$\{\{(?:.*\|\|)?\s*'([^']+)'\s*\}\}")
_REFERENCE = re.compile(r"(\b(?:steps|needs|matrix|inputs|env)\.|\$\{?)([\w-]+)(?:\.outputs\.([\w-]+))?")


def find_models(workflow: Workflow, job: Job, settings: AgentSettings) -> list[str]:
    """Returns the models of the job's agents. `settings` are those in the repository."""
    steps = job.agent_steps
    launches = [step for step in steps if _LAUNCH.search(_command(step)) or _rank(step._replace(env={}))]
    return [model for step in launches or steps for model in _step_models(workflow, job, step, settings)]


def _step_models(workflow: Workflow, job: Job, step: Step, settings: AgentSettings | None = None) -> list[str]:
    for names in _rank(step, settings):
        if models := [model for name in names for model in _resolve(name, workflow, job, step)]:
            return models
    return []


def _rank(step: Step, repository: AgentSettings | None = None) -> list[list[str]]:
    """Returns the names in each place that gives the step a model. An earlier place overrides the later ones."""
    uses, inputs, command = str(step.node.get("uses")), get_inputs(step.node), _command(step)
    settings = as_map(_parse_json(inputs.get("settings")))
    in_input, in_env = _under_model_keys(inputs), _under_model_keys(_variables(step))
    in_options = _LONG_OPTION.findall(command) + _SHORT_OPTION.findall(command)
    in_settings = [lookup(settings, "model"), lookup(settings, "model.name")]
    in_file: list[object] = [repository.model] if repository else []
    # Claude Code puts its settings' `env` over the shell's.
    in_settings_env = [
        in_file if repository and repository.is_variable else [],
        [lookup(settings, "env.ANTHROPIC_MODEL")],
    ]
    in_arguments: list[Sequence[object]] = [in_options, _INLINE_SETTING.findall(command), *in_settings_env]
    in_caller = _under_model_keys(_unfilled_inputs(step))

    places: list[Sequence[object]]
    if _CLAUDE_ACTION.search(uses):
        # Only the versions without `claude_args` have a `model`. `settings` become the user's, below the repository's.
        in_input = [] if "claude_args" in inputs else in_input
        places = [in_input, [step.env.get("ANTHROPIC_MODEL")], *in_arguments, in_caller, in_file, in_settings]
    elif "codex-action" in uses:
        places = [in_input, *in_arguments, in_caller, in_file]
    else:  # run-gemini-cli writes its `settings` over the repository's file
        places = [in_input, *in_arguments, in_settings, in_env, in_caller, [] if settings else in_file]
    return list(filter(None, ([name for name in place if name and isinstance(name, str)] for place in places)))


def _resolve(name: str, workflow: Workflow, job: Job, step: Step) -> list[str]:
    """Returns the values that the workflow gives to a variable or an expression, or else the name unchanged."""
    name = _expand(name, _variables(step))
    values: list[object] = []
    if found := _MATRIX_VALUE.fullmatch(name):
        matrix = as_map(job.matrix)
        included = [as_map(leg).get(found[1]) for leg in as_list(matrix.get("include"))]
        values = as_list(matrix.get(found[1])) + included
    elif found := _INPUT.fullmatch(name):
        values = [get_defaults(event).get(found[1]) for event in workflow.events.values()]
    elif found := _FALLBACK.fullmatch(name[:300]):
        values = [found[1]]
    return [value for value in values if value and isinstance(value, str)] or list(filter(None, [name]))


def _expand(text: str, variables: dict[str, str]) -> str:
    """If the whole text is a variable, returns its value, which may be a variable in turn."""
    for _ in range(size_limits.CALL_DEPTH):
        if not (found := _VARIABLE.fullmatch(text.strip())):
            break
        text = variables.get(found["env"] or found["shell"]) or found["default"] or text
    return text.strip()


def trace_model(workflow: Workflow, job: Job, step: Step) -> tuple[list[str], list[Step]]:
    """Returns all the text on which the step's model depends, and the earlier steps among it.

    The text is empty if the files say what the model is.
    """
    ranked, arguments = _rank(step), get_strings(get_inputs(step.node))
    roots = [name for names in ranked for name in names] + [f"${name}" for name in _AGENT_VARIABLES]
    roots += [found[0] for found in _REFERENCE.finditer(_command(step)) if "model" in found[0].lower()]
    if not ranked:  # then any of the arguments may hold it
        roots += [arguments.get(key, "") for key in (*_ARGUMENT_INPUTS, "settings")]
    texts, pickers = [], []
    queue, seen = [(text, job, step) for text in roots], set()
    for text, holder, user in queue:
        texts.append(text)
        for reference in _REFERENCE.findall(text):
            if (key := (reference, id(holder), id(user))) in seen:
                continue
            seen.add(key)
            values, steps = _follow(reference, workflow, holder, user)
            queue += values + [(_describe_picker(each), holder, each) for each in steps]
            pickers += steps
    is_unresolved = any("$" in model for model in _step_models(workflow, job, step))
    is_open = pickers or is_unresolved or any("||" in text for text in texts)
    return texts if is_open else [], pickers


def _follow(
    reference: tuple[str, str, str], workflow: Workflow, job: Job, step: Step
) -> tuple[list[tuple[str, Job, Step]], list[Step]]:
    """Returns the values that an expression or a variable refers to, and the steps that may set it."""
    context, name, output = reference
    if context == "steps.":
        return [], [each for each in job.steps if name in each.ids]
    if context == "needs.":
        needed = [workflow.jobs[key] for key in workflow.needed_by(job) if name in key.split("/")]
        return [(str(each.outputs.get(output, each.outputs)), each, step) for each in needed], []
    if context == "matrix.":
        return [(str(job.matrix), job, step)], []
    if context == "inputs.":
        defaults = [get_defaults(event).get(name) for event in workflow.events.values()]
        return [(str(step.inputs.get(name) or list(filter(None, defaults))), job, step)], []
    earlier = job.steps[: job.steps.index(step)] if step in job.steps else []
    writers = [each for each in earlier if re.search("GITHUB_ENV|exportVariable", str(each.node))]
    named = [each for each in writers if re.search(rf"\b{name}\b", str(each.node))]
    is_unset = name not in (*_variables(step), *_AGENT_VARIABLES) and context == "env."
    return [(step.env.get(name, ""), job, step)], named or (writers if is_unset else [])


def _describe_picker(step: Step) -> str:
    values = get_strings(step.node.get("env")) | get_inputs(step.node)
    return f"{step.conditions} {step.node.get('run')} {step.node.get('outputs')} {sorted(values.items())}"


def describe_launch(step: Step) -> list[object]:
    """Returns what an agent is started with, for comparing. Its prompt and the names of models are left out."""
    env = {key: value for key, value in step.env.items() if key not in _AGENT_VARIABLES}
    inputs = _unfilled_inputs(step) | get_inputs(step.node)
    others = {key: value for key, value in inputs.items() if key != "prompt" and not _MODEL_KEY.fullmatch(key)}
    for key in _ARGUMENT_INPUTS:
        others[key] = _LONG_OPTION.sub("", _arguments(step, key)).split()
    settings = as_map(_parse_json(inputs.get("settings")))
    if settings or not inputs.get("settings"):  # otherwise it is a file's path
        model, settings_env = as_map(settings.get("model")), as_map(settings.get("env"))
        others["settings"] = settings | {"model": model | {"name": ""}, "env": settings_env | {"ANTHROPIC_MODEL": ""}}
    return [step.node.get("uses"), step.node.get("run"), env, others]


def _command(step: Step) -> str:
    """Returns the step's script, or its action and arguments as one line."""
    arguments = "\n".join(_arguments(step, key) for key in _ARGUMENT_INPUTS)
    lines = f"{step.node.get('run', '')}\n{arguments}".replace("\\\n", " ").split("\n")
    kept = [line for line in lines if not re.match(r"\s*(#|ci-bench\s)", line)]
    return " ".join([str(step.node["uses"]), *kept]) if "uses" in step.node else "\n".join(kept)


def _arguments(step: Step, key: str) -> str:
    text = _expand(get_strings(get_inputs(step.node)).get(key, ""), step.env)
    return " ".join(map(str, words)) if isinstance(words := _parse_json(text), list) else text


def _parse_json(text: object) -> object:
    """Returns None if it is not JSON. Comments are dropped, and an expression outside a string becomes a string."""
    with suppress(ValueError, RecursionError):
        return json.loads(
            _JSON_TOKEN.sub(lambda found: found[1] or (json.dumps(found[2]) if found[2] else ""), str(text))
        )
    return None


def _variables(step: Step) -> dict[str, str]:
    return step.env | dict(_ASSIGNMENT.findall(str(step.node.get("run", ""))))


def _unfilled_inputs(step: Step) -> dict[str, str]:
    """Returns the caller's inputs that the step uses in expressions which cannot be evaluated."""
    return {name: step.inputs[name] for name in re.findall(r"inputs\.([\w-]+)", str(step.node)) if name in step.inputs}


def _under_model_keys(values: YamlMap) -> list[object]:
    return [value for key, value in values.items() if _MODEL_KEY.fullmatch(key)]
