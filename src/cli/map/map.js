// Lights the devices of the job under the pointer. A veil dims the rest, so that only that job's elements change.
const elementsByJob = Map.groupBy(document.querySelectorAll("[data-job]"), (element) => element.dataset.job);
const caption = document.getElementById("pointed");
const hint = caption.textContent;
let lit = [];

function describe(row) {
  const titles = row.closest("table").rows[0].cells;
  const [name, ...figures] = [...row.cells].map((cell) => cell.textContent.trim());
  return [name, ...figures.map((figure, at) => `${titles[at + 1].textContent.toLowerCase()}: ${figure}`)].join(" · ");
}

document.addEventListener("mouseover", (event) => {
  for (const element of lit) element.classList.remove("lit");
  lit = elementsByJob.get(event.target.closest("[data-job]")?.dataset.job) ?? [];
  for (const element of lit) element.classList.add("lit");
  document.getElementById("veil").classList.toggle("drawn", lit.length > 0);
  const row = lit.findLast((element) => element.matches("tr"));
  caption.textContent = row ? describe(row) : hint;
});

document.addEventListener("change", () => {
  document.body.classList.toggle("by-namespace", document.getElementById("by-namespace").checked);
});
