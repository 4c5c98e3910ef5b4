// Starts Claude Code as anthropics/claude-code-action does, with `claude_args: --allowedTools Bash,Agent`.
// Read from its run.ts at 8041f1d, run-claude-sdk.ts at 1450f65 and parse-sdk-options.ts at 9142462. It runs on Bun.
import { writeFileSync } from "node:fs";

const packages = process.argv[2];
const { query } = await import(`${packages}/@anthropic-ai/claude-agent-sdk/sdk.mjs`);
const options = {
  allowedTools: ["Bash", "Agent"],
  env: { ...process.env, CLAUDE_CODE_ACTION: "1", CLAUDE_CODE_ENTRYPOINT: "claude-code-github-action" },
  pathToClaudeCodeExecutable: `${packages}/.bin/claude`,
  settingSources: ["user", "project", "local"],
  systemPrompt: { type: "preset", preset: "claude_code" },
};
const messages = [];
try {
  for await (const message of query({ prompt: process.env.PROMPT, options })) messages.push(message);
} catch (error) {
  console.error(error.message);
}
writeFileSync(`${process.env.RUNNER_TEMP ?? process.env.HOME}/claude-execution-output.json`, JSON.stringify(messages, null, 2));
process.exitCode = messages.findLast((message) => message.type === "result")?.subtype === "success" ? 0 : 1;
