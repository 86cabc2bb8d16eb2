// A folded document comes as plain text, and is formatted when it is opened.
document.addEventListener("toggle", async ({ target }) => {
  const text = target.open && target.querySelector(":scope > [data-passage]");
  const response = text && await fetch(text.dataset.passage).catch(() => null);
  if (!response?.ok) return;
  text.innerHTML = await response.text();
  delete text.dataset.passage;
}, true);

// A link leads to a passage, which may be many screens long. This goes on to the words in it.
const NEAR_PIXELS = 120;

addEventListener("load", () => {
  if (location.hash !== "#at" || performance.getEntriesByType("navigation")[0].type !== "navigate") return;
  const marks = [...document.querySelectorAll("#at mark")].filter((mark) => !mark.closest("summary")).slice(0, 1000);
  const places = marks.map((mark) => ({ top: mark.getBoundingClientRect().top, word: mark.textContent.slice(0, 4).toLowerCase() }));
  const wordsNear = places.map(({ top }) => {
    const near = places.filter((other) => other.top >= top && other.top < top + NEAR_PIXELS);
    return new Set(near.map((other) => other.word)).size;
  });
  const best = wordsNear.indexOf(Math.max(...wordsNear));
  if (places[best]?.top > innerHeight - NEAR_PIXELS) marks[best].scrollIntoView({ block: "center" });
});
