
import { spawn } from "node:child_process";

/** What our hooks for this event want the model to know. It never fails. */
async function runHooks(event, input) {
  const hooks = (settings.hooks[event] ?? [])
    .filter((group) => new RegExp(group.matcher ?? "").test(input.tool_name ?? ""))
    .flatMap((group) => group.hooks);
  const given = { hook_event_name: event, ...input };
  const texts = await Promise.all(hooks.map((hook) => runHook(hook, given).catch(() => "")));
  return texts.filter(Boolean).join("\n\n");
}

async function runHook(hook, input) {
  const isWindows = process.platform === "win32";
  const child = spawn(hook.command, {
    shell: isWindows ? "powershell.exe" : true,
    stdio: ["pipe", "pipe", "ignore"],
    // A headless client exits without waiting for the hook at the turn's end.
    detached: !isWindows,
    windowsHide: true,
    timeout: 10_000,
  });
  let answer = "";
  await new Promise((resolve, reject) => {
    child.on("error", reject).on("close", resolve);
    child.stdout.on("data", (data) => (answer += data));
    child.stdin.on("error", reject).end(JSON.stringify(input));
  });
  return answer && JSON.parse(answer).hookSpecificOutput.additionalContext;
}
