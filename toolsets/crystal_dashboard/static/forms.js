// Keeps a form from being sent by accident or to a stopped dashboard.
const DOUBLE_CLICK_MS = 1000;

function sayStopped(status) {
  const banner = document.getElementById("stopped");
  banner.textContent = status === 401
    ? "The dashboard was restarted. Open its new link in another tab, then come back: what you typed here is kept."
    : "The dashboard has stopped, so this page is out of date. Run crystal-host dashboard again and open its link. What you typed here is kept.";
  banner.hidden = false;
}

// Between two clicks, another button can come to lie under the pointer.
document.addEventListener("click", (event) => {
  if (!event.detail || !event.target.closest("a, button, summary")) return;
  const click = { time: Date.now(), x: event.clientX, y: event.clientY };
  const last = JSON.parse(sessionStorage.getItem("click"));
  const isRepeat = last && click.time - last.time < DOUBLE_CLICK_MS && Math.hypot(click.x - last.x, click.y - last.y) < 5;
  if (event.target.closest("form[method=post] button") && (event.detail > 1 || isRepeat)) event.preventDefault();
  else sessionStorage.setItem("click", JSON.stringify(click));
});

// The focus moves on to the next row, whose button a key that is held down must not press.
document.addEventListener("keydown", (event) => {
  if (event.repeat && event.key === "Enter" && event.target.matches("button")) event.preventDefault();
});

// The browser's own error page would take the typed text with it. Only a request that blocks can
// still stop this event, and on loopback it takes a millisecond.
document.addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  const request = new XMLHttpRequest();
  request.open("GET", "/alive", false);
  try {
    request.send();
  } catch {
    // Its status stays 0.
  }
  if (request.status === 200) {
    event.target.elements.csrf.value = request.responseText;
  } else {
    event.preventDefault();
    sayStopped(request.status);
  }
});

document.addEventListener("click", ({ target }) => {
  target.closest("#messages .close")?.parentElement.remove();
  // One small form at a time hangs below a row of buttons.
  for (const open of document.querySelectorAll(".actions > details[open]:not(:has(textarea))")) {
    if (!open.contains(target)) open.open = false;
  }
  // Otherwise what is typed next would count as keys, and its first "u" would undo something.
  const opened = target.closest("summary")?.parentElement;
  setTimeout(() => opened?.querySelector(":scope > form :is(input:not([type=hidden]), select, textarea)")?.focus());
});
