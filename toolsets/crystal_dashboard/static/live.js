// Every page works without this. It only swaps in part of a page that the server rendered again.
const HEARTBEAT_MS = 5000;
let latest = 0;

async function fetched(address) {
  const response = await fetch(address).catch(() => null);
  const text = response && response.status !== 401 ? await response.text().catch(() => null) : null;
  if (text === null) sayStopped(response?.status);
  else document.getElementById("stopped").hidden = true;
  return text;
}

async function refresh(id, address, mayReplace = () => true) {
  const turn = ++latest;
  const text = await fetched(address);
  if (turn !== latest || !mayReplace()) return;
  const shown = document.getElementById(id);
  if (text === null) return shown;
  const page = new DOMParser().parseFromString(text, "text/html");
  const fresh = page.getElementById(id) ?? page.querySelector(".problem:not([hidden])") ?? page.body;
  if (shown.innerHTML !== fresh.innerHTML) {
    shown.replaceChildren(...fresh.childNodes);
    restoreDrafts(shown);
  }
  for (const choices of page.querySelectorAll("select[data-follows]")) {
    const select = document.getElementById(choices.id);
    if (select !== document.activeElement) select.innerHTML = choices.innerHTML;
  }
  // The links around that part carry the chosen namespace too.
  const [links, fetchedLinks] = [document, page].map((root) => root.querySelectorAll(`a[href]:not(#${id} a)`));
  if (links.length === fetchedLinks.length) links.forEach((link, at) => link.setAttribute("href", fetchedLinks[at].getAttribute("href")));
}

for (const form of document.querySelectorAll("form[data-updates]")) {
  let timer;
  const update = (event) => {
    event.preventDefault();
    clearTimeout(timer);
    timer = setTimeout(async () => {
      const filled = [...new FormData(form)].filter(([, value]) => value);
      const address = `${form.getAttribute("action")}?${new URLSearchParams(filled)}`;
      history.replaceState(null, "", address);
      // The old rows must not pass for the answer to the new question.
      (await refresh(form.dataset.updates, address))?.replaceChildren();
    }, 120);
  };
  form.addEventListener("input", update);
  form.addEventListener("submit", update);
}

const pause = document.getElementById("pause");
const pulse = document.getElementById("pulse");
let isPaused = false;

// Replacing a part would take away a selection in it, or the keyboard's place.
function isInUse(part) {
  const selection = getSelection();
  return part.contains(document.activeElement) || (!selection.isCollapsed && part.contains(selection.anchorNode));
}

function showPulse() {
  if (!pulse) return;
  const hasStopped = !document.getElementById("stopped").hidden;
  const isLive = !hasStopped && !isPaused && !isInUse(document.getElementById("feed"));
  pulse.textContent = hasStopped ? "Stopped" : isLive ? "Live" : isPaused ? "Paused" : "Paused while you select";
  pulse.className = `badge ${hasStopped ? "bad" : isLive ? "good" : "warn"}`;
  pause.textContent = isPaused ? "Resume" : "Pause";
  pulse.hidden = pause.hidden = false;
}

pause?.addEventListener("click", () => {
  isPaused = !isPaused;
  showPulse();
});

// An element with `data-again` names the part to fetch again, for as long as it is there.
async function follow(lastHeard) {
  const again = document.querySelector("[data-again]");
  const hasStopped = !document.getElementById("stopped").hidden;
  const isFree = () => !isPaused && !isInUse(document.getElementById(again.dataset.again));
  if (again && !hasStopped && !document.hidden && isFree()) {
    await refresh(again.dataset.again, again.dataset.from ?? location.href, isFree);
    lastHeard = Date.now();
  } else if (!document.hidden && Date.now() - lastHeard > HEARTBEAT_MS) {
    await fetched("/alive");
    lastHeard = Date.now();
  }
  showPulse();
  setTimeout(follow, again && !pulse ? 100 : 1000, lastHeard);
}
showPulse();
setTimeout(follow, 300, Date.now());
