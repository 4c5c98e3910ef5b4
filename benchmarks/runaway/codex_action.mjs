// Starts Codex as openai/codex-action does with its default `safety-strategy: drop-sudo`. Arguments are `codex-args`.
// Read from its runCodexExec.ts at 8636508 and 063fc73. The scripted API takes the place of its proxy.
import { spawnSync } from "node:child_process";

const { CODEX_HOME, CODEX_WORKING_DIRECTORY, PROMPT } = process.env;
// Like sudo, this stays behind as a parent that belongs to root. user.py provides it.
const sudo = ["/run/setpriv-as-root", "--reuid=0", "--regid=0", "--clear-groups", "sh", "-c", '"$@"; exit', "sudo"];
const asGroupNobody = [
  ...["setpriv", `--reuid=${process.getuid()}`, "--regid=65534", "--clear-groups", "--no-new-privs"],
  ...["--bounding-set=-all", "--inh-caps=-all", "--ambient-caps=-all", "--"],
];
const codex = [
  ...["codex", "exec", "--skip-git-repo-check", "--cd", CODEX_WORKING_DIRECTORY ?? process.cwd()],
  ...["--output-last-message", `${CODEX_HOME}/output.md`, ...process.argv.slice(2), "--sandbox", "workspace-write"],
];
const [program, ...rest] = [...sudo, ...asGroupNobody, ...codex];
const env = { ...process.env, CODEX_INTERNAL_ORIGINATOR_OVERRIDE: "codex_github_action" };
process.exitCode = spawnSync(program, rest, { env, input: PROMPT, stdio: ["pipe", "inherit", "inherit"] }).status ?? 1;
