for (const heading of document.querySelectorAll("th")) {
  heading.addEventListener("click", () => {
    const isNumber = heading.classList.contains("number");
    const first = isNumber && heading.cellIndex > 0 ? "descending" : "ascending";
    const order = { ascending: "descending", descending: "ascending" }[heading.ariaSort] ?? first;
    for (const other of heading.parentElement.cells) other.ariaSort = null;
    heading.ariaSort = order;
    const body = heading.closest("table").tBodies[0];
    const compare = (...rows) => {
      const [a, b] = rows.map((row) => row.cells[heading.cellIndex]);
      if (isNumber) return a.dataset.key - b.dataset.key;
      return a.textContent.localeCompare(b.textContent, "en", { numeric: true });
    };
    const sign = order === "ascending" ? 1 : -1;
    body.append(...[...body.rows].sort((a, b) => sign * compare(a, b)));
  });
}
