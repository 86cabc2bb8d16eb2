// The tab keeps what was typed, ticked or chosen in any form, until that form has had its effect.
// A draft holds only the changed fields, each with the text that it was meant to replace.
const OF_ONE_SHOWING = /^(csrf|once|back|shown_at|version|seen_.*)$/;

const postingForms = () => [...document.querySelectorAll("main form[method=post]")];
const hidden = (form, name) => form.querySelector(`[type=hidden][name="${CSS.escape(name)}"]`);
const fieldsOf = (form) => [...form.querySelectorAll(":is(input, select, textarea)[name]:not([type=hidden])")];
const isTickBox = (field) => ["checkbox", "radio"].includes(field.type);
const nameOf = (field) => (isTickBox(field) ? `${field.name}=${field.value}` : field.name);
const valueOf = (field) => (isTickBox(field) ? String(field.checked) : field.value);

// The same for every showing of a form, wherever it stands on its page.
function keyOf(form) {
  const subject = [...form.querySelectorAll("[type=hidden]")].filter(({ name }) => !OF_ONE_SHOWING.test(name));
  const names = new Set(fieldsOf(form).filter((field) => !isTickBox(field)).map(nameOf));
  return `draft ${JSON.stringify([form.getAttribute("action"), subject.map(({ value }) => value), [...names]])}`;
}

function thisPage() {
  return `${location.pathname} ${["id", "name", "supersedes"].map((name) => new URLSearchParams(location.search).get(name))}`;
}

function seenOf(field) {
  const seen = hidden(field.form, `seen_${field.name}`);
  if (seen) return seen.value;
  if (isTickBox(field)) return String(field.defaultChecked);
  return field.options ? (field.querySelector("[selected]") ?? field.options[0])?.value : field.defaultValue;
}

function draftOf(form) {
  const key = keyOf(form);
  // Forms that hold only tick boxes cannot be told apart, so they share a draft.
  const forms = postingForms().filter((other) => keyOf(other) === key);
  const changed = forms.flatMap(fieldsOf).filter((field) => valueOf(field) !== seenOf(field));
  const isText = (field) => !isTickBox(field) && !field.options;
  const fields = changed.map((field) => [nameOf(field), { typed: valueOf(field), seen: seenOf(field), isText: isText(field) }]);
  const [once, version] = ["once", "version"].map((name) => hidden(form, name)?.value);
  return fields.length ? { once, version, page: thisPage(), fields: Object.fromEntries(fields) } : null;
}

function keepDraft(form) {
  const draft = draftOf(form);
  // If the storage is full, an older text must not come back in place of this one.
  sessionStorage.removeItem(keyOf(form));
  try {
    if (draft) sessionStorage.setItem(keyOf(form), JSON.stringify(draft));
  } catch {
    // The form still holds the text.
  }
  return draft;
}

function discard(key) {
  sessionStorage.removeItem(key);
  if (history.state?.[key]) history.replaceState(null, "");
}

function unsentNote(key, message, texts = []) {
  const note = document.getElementById("unsent").content.firstElementChild.cloneNode(true);
  note.querySelector("span").textContent = message;
  for (const text of texts) note.append(Object.assign(document.createElement("pre"), { textContent: text }));
  note.querySelector("button").addEventListener("click", () => {
    discard(key);
    // Without the notice, which would bring a refused text back.
    const address = new URL(location);
    address.searchParams.delete("done");
    history.replaceState(null, "", address);
    location.reload();
  });
  return note;
}

function restore(form, draft, wasSent) {
  let hasText = false;
  let isBehind = false;
  for (const field of fieldsOf(form)) {
    const kept = draft.fields[nameOf(field)];
    if (!kept || kept.typed === seenOf(field)) continue;
    // What was sent comes back only if it was undone. Otherwise the form shows what became of it.
    if (wasSent && kept.seen !== seenOf(field)) continue;
    if (field.options && ![...field.options].some(({ value }) => value === kept.typed)) continue;
    isBehind ||= !wasSent && (kept.seen !== seenOf(field) || draft.version !== hidden(form, "version")?.value);
    hasText ||= !isTickBox(field);
    if (isTickBox(field)) field.checked = kept.typed === "true";
    else field.value = kept.typed;
    hidden(form, `seen_${field.name}`)?.setAttribute("value", kept.seen);
  }
  if (!hasText) return;
  form.closest("details")?.setAttribute("open", "");
  if (form.querySelector("[name=over]")) return;
  const message = isBehind ? "This has changed since you began. Your unsaved changes are back." : "Your unsaved changes are back.";
  form.prepend(unsentNote(keyOf(form), message));
}

function restoreDrafts(part) {
  for (const form of postingForms().filter((form) => part.contains(form))) {
    const unsent = JSON.parse(sessionStorage.getItem(keyOf(form)));
    const draft = unsent ?? history.state?.[keyOf(form)];
    if (draft) restore(form, draft, !unsent);
  }
}

// Ends the draft whose form was carried out, and hands back a text whose form has gone.
function settleDrafts() {
  const { carriedOut, refused } = document.getElementById("messages").dataset;
  const present = new Set(postingForms().map(keyOf));
  const isFiltered = document.querySelector("form[data-updates]") || location.pathname === "/record/new";
  for (const key of Object.keys(sessionStorage).filter((key) => key.startsWith("draft "))) {
    const draft = JSON.parse(sessionStorage.getItem(key));
    const texts = Object.values(draft.fields).filter(({ isText, typed }) => isText && typed).map(({ typed }) => typed);
    const belongsHere = draft.once === refused || (draft.page === thisPage() && !isFiltered);
    if (draft.once === carriedOut) sessionStorage.removeItem(key);
    else if (belongsHere && texts.length && !present.has(key)) {
      document.querySelector("main").prepend(unsentNote(key, "What you typed was not saved, and its form has gone.", texts));
    }
  }
}

document.addEventListener("input", ({ target }) => {
  if (target.form?.getAttribute("method") === "post") keepDraft(target.form);
});

document.addEventListener("click", ({ target }) => {
  if (target.matches("[data-discard]")) discard(keyOf(target.closest("form")));
});

// Back leads to this entry of the history, which then knows what was sent from it.
window.addEventListener("submit", ({ target: form, defaultPrevented }) => {
  if (defaultPrevented || form.getAttribute("method") !== "post") return;
  const draft = keepDraft(form);
  if (!form.querySelector("textarea")) return;
  const address = new URL(location);
  address.searchParams.set("sent", hidden(form, "once").value);
  history.replaceState({ [keyOf(form)]: draft }, "", address);
});

// A page that the browser kept whole would hold old versions, and forms that were sent.
window.addEventListener("pageshow", ({ persisted }) => persisted && location.reload());

settleDrafts();
restoreDrafts(document);
