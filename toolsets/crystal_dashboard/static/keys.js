// The keyboard: / searches, u undoes, j and k move through a page's `data-item` cards, and a key
// presses the button, or enters the field, that has it as its `data-key`.
function moveFocus(items, current, step) {
  const at = items.indexOf(current);
  items[at < 0 ? 0 : Math.min(Math.max(at + step, 0), items.length - 1)]?.focus();
}

// With a selection a key acts on all of it and on nothing else. Otherwise, on the card in focus.
function controlFor(key, current) {
  const ticked = "[name=item]:checked";
  const selected = current?.closest("form")?.querySelector(ticked) ?? document.querySelector(ticked);
  const places = [selected ? selected.form.querySelector(".bulk") : current, document.querySelector(".notice")];
  return places.map((place) => place?.querySelector(`[data-key="${key}"]`)).find(Boolean);
}

function use(control) {
  if (!control.matches("input, textarea, select")) return control.click();
  control.closest("details")?.setAttribute("open", "");
  control.focus();
}

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  const current = target.closest("[data-item]");
  // Enter on a tick box would press the form's first button, which the person did not choose.
  if (key === "Enter" && target.matches("[name=item], [data-all]")) event.preventDefault();
  if (target.matches("input:not([type=checkbox]), textarea, select")) {
    if (key === "Escape") current ? current.focus() : target.blur();
    if (key === "Enter" && (event.ctrlKey || event.metaKey)) target.form?.querySelector("button.primary")?.click();
    return;
  }
  if (event.ctrlKey || event.metaKey || event.altKey || !/^[a-z/]$/.test(key)) return;
  const items = cards();
  const search = document.querySelector("input[type=search]");
  const box = current?.querySelector("[name=item]");
  const all = (current ?? items[0])?.closest("form")?.querySelector("[data-all]");
  const control = controlFor(key, current);
  if (key === "/" && search) search.focus();
  else if ("jk".includes(key) && items.length) moveFocus(items, current, key === "j" ? 1 : -1);
  else if (key === "x" && box) box.click();
  else if (key === "a" && all) all.click();
  else if (control && !event.repeat) use(control);
  else return;
  event.preventDefault();
});

document.addEventListener("change", ({ target }) => {
  if (!target.matches("[data-all]")) return;
  for (const box of target.form.querySelectorAll("[name=item]")) box.checked = target.checked;
  keepDraft(target.form);
});
