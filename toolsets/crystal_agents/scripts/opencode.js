export const CrystalHost = async ({ directory }) => {
  // A subagent has a session of its own.
  const parents = new Map();
  const run = (event, session, input) =>
    runHooks(event, {
      cwd: directory,
      session_id: parents.get(session) ?? session,
      agent_id: parents.has(session) ? session : "",
      ...input,
    });

  return {
    "chat.message": async ({ sessionID }, { message, parts }) => {
      if (parents.has(sessionID)) return;
      const typed = parts.filter((part) => part.type === "text" && !part.synthetic);
      const prompt = typed.map((part) => part.text).join("\n");
      const text = await run("chat.message", sessionID, { prompt });
      if (!text) return;
      // Parts are sorted by id, so this one comes after the prompt.
      const id = `${parts.at(-1)?.id ?? `prt_${message.id}`}-crystal`;
      parts.push({ id, sessionID, messageID: message.id, type: "text", text, synthetic: true });
    },

    "tool.execute.after": async ({ tool, sessionID, args }, result) => {
      // The result of a server's tool has `content` in place of `output`.
      const output = result.output ?? result.content;
      const text = await run("tool.execute.after", sessionID, {
        tool_name: tool,
        tool_input: args,
        tool_response: { output, failed: Boolean(result.metadata?.exit) },
      });
      if (text && typeof result.output === "string") {
        result.output += `\n\n<hook_context>\n${text}\n</hook_context>`;
      }
    },

    event: async ({ event: { type, properties } }) => {
      if (type === "session.created" && properties.info.parentID) {
        parents.set(properties.info.id, properties.info.parentID);
      } else if (type === "session.idle" && !parents.has(properties.sessionID)) {
        await run(type, properties.sessionID);
      }
    },
  };
};
