// The page is whole without this. It opens a job that is linked to, and the closed cards for printing.
function openCard(hash) {
  document.getElementById(hash.slice(1))?.setAttribute("open", "");
}
openCard(location.hash);
addEventListener("hashchange", () => openCard(location.hash));
addEventListener("click", ({ target }) => target.matches("a[href^='#']") && openCard(target.hash));

let openedForPrint = [];
addEventListener("beforeprint", () => {
  openedForPrint = [...document.querySelectorAll("details:not([open], .more)")];
  openedForPrint.forEach((details) => (details.open = true));
});
addEventListener("afterprint", () => openedForPrint.forEach((details) => (details.open = false)));
