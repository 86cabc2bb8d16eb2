// Cline gives a plugin's hook three seconds. A later answer waits for the next hook.
const PATIENCE_MS = 2500;
const unsaid = [];
// Cline loads a copy of this module for each session.
let session, briefing;

async function run(event, input) {
  unsaid.push(await runHooks(event, { ...session, ...input }));
}

async function answer(work) {
  await Promise.race([work, new Promise((resolve) => setTimeout(resolve, PATIENCE_MS).unref())]);
  const text = unsaid.splice(0).filter(Boolean).join("\n\n");
  return text ? { appendContext: text } : undefined;
}

function lastPrompt({ messages }) {
  const parts = messages.findLast((message) => message.role === "user")?.content ?? [];
  const text = parts.map((part) => part.text ?? "").join("\n");
  return text.replace(/<\/?user_input[^>]*>/g, "");
}

/** One call can run several commands, each with a result of its own. */
function toolRuns({ toolCall, input, result }) {
  if (toolCall.toolName !== "run_commands" || !Array.isArray(result.output)) {
    return [{ tool_input: input, tool_response: result }];
  }
  return result.output.map((one) => ({
    tool_input: { command: one.query },
    tool_response: { output: one.result, failed: !one.success },
  }));
}

export default {
  name: "crystal-host",
  manifest: { capabilities: ["hooks"] },

  setup(api, context) {
    if (!context.session?.sessionId) return;
    const cwd = context.cwd ?? context.workspaceInfo?.rootPath;
    session = { session_id: context.session.sessionId, cwd };
    briefing = run("SessionStart");
  },

  hooks: {
    async beforeRun({ snapshot }) {
      if (snapshot.parentAgentId) return;
      const prompt = lastPrompt(snapshot);
      return answer(briefing?.then(() => run("beforeRun", { prompt })));
    },

    async afterTool(call) {
      const agent_id = call.snapshot.parentAgentId ? call.snapshot.agentId : "";
      const tool = { agent_id, tool_name: call.toolCall.toolName };
      const runs = toolRuns(call).map((one) => run("afterTool", { ...tool, ...one }));
      return answer(Promise.all(runs));
    },

    async afterRun({ snapshot }) {
      if (!snapshot.parentAgentId) await answer(run("afterRun"));
    },
  },
};
