// The tab keeps what was typed, ticked or chosen in any form, until that form has had its effect.
// A draft holds only the changed fields, each with the text that it was meant to replace.
const OF_ONE_SHOWING = /^(csrf|once|back|shown_at|version|seen_.*)$/;

const postingForms = () => [...document.querySelectorAll("main form[method=post]")];
const hidden = (form, name) => form.querySelector(`[type=hidden][name="${CSS.escape(name)}"]`);
const fieldsOf = (form) => [...form.querySelectorAll(":is(input, select, textarea)[name]:not([type=hidden])")];
const isTickBox = (field) => ["checkbox", "radio"].includes(field.type);
const nameOf = (field) => (isTickBox(field) ? `${field.name}=${field.value}` : field.name);
const draftKeys = () => Object.keys(sessionStorage).filter((key) => key.startsWith("draft "));
const answer = document.getElementById("messages").dataset;
const isFirstShowing = performance.getEntriesByType("navigation")[0].type === "navigate";
const valueOf = (field) => (isTickBox(field) ? String(field.checked) : field.value);

// The same for every showing of a form, wherever it stands on its page.
function keyOf(form) {
  const subject = [...form.querySelectorAll("[type=hidden]")].filter(({ name }) => !OF_ONE_SHOWING.test(name));
  const names = new Set(fieldsOf(form).filter((field) => !isTickBox(field)).map(nameOf));
  return `draft ${JSON.stringify([form.getAttribute("action"), subject.map(({ value }) => value), [...names]])}`;
}

function thisPage() {
  return `${location.pathname} ${["id", "name", "supersedes", "session", "finding"].map((name) => new URLSearchParams(location.search).get(name))}`;
}

function servedOf(field) {
  if (isTickBox(field)) return String(field.defaultChecked);
  return field.options ? (field.querySelector("[selected]") ?? field.options[0])?.value : field.defaultValue;
}

// What is stored. A refused form is served with what was sent instead.
const seenOf = (field) => hidden(field.form, `seen_${field.name}`)?.value ?? servedOf(field);
const isUntouched = (field, value) => value === seenOf(field) && value === servedOf(field);

function draftOf(form) {
  const key = keyOf(form);
  // Forms that hold only tick boxes cannot be told apart, so they share a draft.
  const forms = postingForms().filter((other) => keyOf(other) === key);
  const changed = forms.flatMap(fieldsOf).filter((field) => !isUntouched(field, valueOf(field)));
  const isText = (field) => !isTickBox(field) && !field.options;
  const fields = changed.map((field) => [nameOf(field), { typed: valueOf(field), seen: seenOf(field), isText: isText(field) }]);
  const [once, version] = ["once", "version"].map((name) => hidden(form, name)?.value);
  return fields.length ? { once, version, page: thisPage(), fields: Object.fromEntries(fields) } : null;
}

function keepDraft(form, draft = draftOf(form)) {
  // If the storage is full, an older text must not come back in place of this one.
  sessionStorage.removeItem(keyOf(form));
  try {
    if (draft) sessionStorage.setItem(keyOf(form), JSON.stringify(draft));
  } catch {
    // The form still holds the text.
  }
}

function discard(key) {
  sessionStorage.removeItem(key);
  if (history.state?.[key]) history.replaceState(null, "");
}

// This page's address without the notice that would bring a refused text back.
function withoutRefusal() {
  const address = new URL(location);
  if ("refused" in answer) address.searchParams.delete("done");
  return address;
}

function unsentNote(key, message, texts = []) {
  const note = document.getElementById("unsent").content.firstElementChild.cloneNode(true);
  note.querySelector("span").textContent = message;
  for (const text of texts) note.append(Object.assign(document.createElement("pre"), { textContent: text }));
  note.querySelector("button").addEventListener("click", () => {
    discard(key);
    history.replaceState(null, "", withoutRefusal());
    location.reload();
  });
  return note;
}

function restore(form, draft, wasSent) {
  let hasText = false;
  let isBehind = false;
  for (const field of fieldsOf(form)) {
    const kept = draft.fields[nameOf(field)];
    if (!kept || isUntouched(field, kept.typed)) continue;
    // What was sent comes back only if it was undone. Otherwise the form shows what became of it.
    if (wasSent && kept.seen !== seenOf(field)) continue;
    if (field.options && ![...field.options].some(({ value }) => value === kept.typed)) continue;
    isBehind ||= !wasSent && (kept.seen !== seenOf(field) || draft.version !== hidden(form, "version")?.value);
    hasText ||= !isTickBox(field);
    if (isTickBox(field)) field.checked = kept.typed === "true";
    else field.value = kept.typed;
    hidden(form, `seen_${field.name}`)?.setAttribute("value", kept.seen);
  }
  // A second try is the same decision, so Back leads from either to what it saved.
  if (answer.refused && draft.once === answer.refused) hidden(form, "once").value = draft.once;
  if (!hasText) return;
  form.closest("details")?.setAttribute("open", "");
  if (form.querySelector("[name=over]")) return;
  const message = isBehind ? "This has changed since you began. Your unsaved changes are back." : "Your unsaved changes are back.";
  form.prepend(unsentNote(keyOf(form), message));
}

function restoreDrafts(part) {
  for (const form of postingForms().filter((form) => part.contains(form))) {
    const unsent = JSON.parse(sessionStorage.getItem(keyOf(form)));
    const isPurged = history.state?.time < Number(sessionStorage.getItem("purged at"));
    const draft = unsent ?? (isPurged ? null : history.state?.[keyOf(form)]);
    if (draft) restore(form, draft, !unsent);
  }
}

// Ends the draft whose form was carried out, and hands back a text whose form has gone.
function settleDrafts() {
  const present = new Set(postingForms().map(keyOf));
  const isFiltered = document.querySelector("form[data-updates]");
  for (const key of draftKeys()) {
    const draft = JSON.parse(sessionStorage.getItem(key));
    const texts = Object.values(draft.fields).filter(({ isText, typed }) => isText && typed).map(({ typed }) => typed);
    const belongsHere = draft.once === answer.refused || (draft.page === thisPage() && !isFiltered);
    if (draft.once === answer.carriedOut) sessionStorage.removeItem(key);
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
window.addEventListener("submit", ({ target: form, submitter, defaultPrevented }) => {
  if (defaultPrevented || form.getAttribute("method") !== "post") return;
  const [draft, address] = [draftOf(form), withoutRefusal()];
  // A card's own button leaves the other cards ticked.
  if (draft && form.contains(submitter?.closest("[data-item]") ?? null)) draft.once = null;
  keepDraft(form, draft);
  const isEditor = form.querySelector("textarea");
  if (isEditor) address.searchParams.set("sent", hidden(form, "once").value);
  history.replaceState(isEditor && { [keyOf(form)]: draft, time: Date.now() }, "", address);
});

function dropPurged(names) {
  const isAbout = (key) => names.some((name) => key.includes(`[${JSON.stringify(name)}`));
  for (const key of draftKeys().filter(isAbout)) sessionStorage.removeItem(key);
  sessionStorage.setItem("purged at", Date.now());
  if (names.some((name) => thisPage().split(/[ ,]/).includes(name))) location.replace("/");
}

const otherTabs = new BroadcastChannel("purged");
otherTabs.onmessage = ({ data }) => dropPurged(data);
if (answer.purged && isFirstShowing) {
  dropPurged(answer.purged.split(" "));
  otherTabs.postMessage(answer.purged.split(" "));
}

// A page that the browser kept whole would hold old versions, and forms that were sent.
window.addEventListener("pageshow", ({ persisted }) => persisted && location.reload());

settleDrafts();
restoreDrafts(document);
