// After an action the page is made anew. This puts the scroll position and the focus back.
const controls = () => [...document.querySelectorAll("main :is(a[href], button, summary):not(.unsent *)")];
const cards = () => [...document.querySelectorAll("[data-item]")];
const nth = (list, at) => list[Math.min(at, list.length - 1)];
let sender;

window.addEventListener("submit", ({ submitter }) => {
  // A key presses a button without taking the focus from where the person is working.
  if (submitter?.form.contains(document.activeElement) && !document.activeElement.closest("[data-item]")) sender = submitter;
});

window.addEventListener("pagehide", () => {
  const focused = sender ?? document.activeElement;
  const place = {
    top: scrollY,
    card: cards().indexOf(focused.closest("[data-item]")),
    control: controls().indexOf(focused),
    form: focused.form && keyOf(focused.form),
    isOnUndo: focused.matches("[data-key=u]"),
  };
  sessionStorage.setItem(`place ${thisPage()}`, JSON.stringify(place));
});

// The same form if it is still there. If its row has gone, the one that took its place is next.
function focusFor({ card, control, form, isOnUndo }) {
  if (isOnUndo) return document.querySelector("[data-key=u]");
  if (card >= 0) return nth(cards(), card);
  const same = postingForms().find((other) => keyOf(other) === form);
  // One more Enter must not save over a text that the person has not yet read.
  if (same?.querySelector("[name=over]")) return same.querySelector("textarea");
  const found = same?.querySelector("button:not(.unsent *)") ?? nth(controls(), control);
  return found?.closest("details:not([open])")?.querySelector("summary") ?? found;
}

const place = JSON.parse(sessionStorage.getItem(`place ${thisPage()}`));
if (place && isFirstShowing && ("carriedOut" in answer || "refused" in answer)) {
  scrollTo(0, place.top);
  focusFor(place)?.focus({ preventScroll: true });
  // A text whose form has gone, or the change that overtook this one, must be seen first.
  document.querySelector("main > .unsent, .meanwhile")?.scrollIntoView();
}
