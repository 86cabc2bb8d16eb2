// Every page works without this. It only swaps in part of a page that the server rendered again.
let latest = 0;

async function refresh(id, address) {
  const turn = ++latest;
  const response = await fetch(address).catch(() => null);
  if (!response) return;
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (turn !== latest) return;
  const shown = document.getElementById(id);
  const fresh = page.getElementById(id) ?? page.querySelector(".problem") ?? page.body;
  if (shown.innerHTML !== fresh.innerHTML) shown.replaceChildren(...fresh.childNodes);
  const links = page.querySelectorAll("header nav a");
  document.querySelectorAll("header nav a").forEach((link, at) => {
    if (links[at]) link.href = links[at].getAttribute("href");
  });
}

for (const form of document.querySelectorAll("form[data-updates]")) {
  let timer;
  const update = (event) => {
    event.preventDefault();
    clearTimeout(timer);
    timer = setTimeout(() => {
      const filled = [...new FormData(form)].filter(([, value]) => value);
      const address = `${form.getAttribute("action")}?${new URLSearchParams(filled)}`;
      history.replaceState(null, "", address);
      refresh(form.dataset.updates, address);
    }, 120);
  };
  form.addEventListener("input", update);
  form.addEventListener("submit", update);
}

async function follow(feed) {
  // Replacing the feed would take the keyboard's place away.
  const inUse = feed.contains(document.activeElement);
  if (!document.hidden && !inUse) await refresh(feed.id, location.href);
  setTimeout(follow, 1000, feed);
}
document.querySelectorAll("[data-live]").forEach((feed) => setTimeout(follow, 1000, feed));

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && search && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    search.focus();
  }
});
