// Tables that sort, filter, show their first rows only, and open a row's details.

class Listing {
  constructor(element) {
    this.body = element.querySelector("tbody");
    this.rows = [...this.body.rows];
    this.headings = [...element.querySelectorAll("thead th")];
    this.scope = element.querySelector("select");
    this.search = element.querySelector('input[type="search"]');
    this.ownOnly = element.querySelector('input[type="checkbox"]');
    this.more = element.querySelector(".more");
    this.nothing = element.querySelector(".nothing");
    this.limit = Number(element.dataset.limit);
    this.showsAll = false;
    this.details = new Map();

    element.querySelector(".controls")?.addEventListener("input", () => this.draw());
    this.more.addEventListener("click", () => {
      this.showsAll = !this.showsAll;
      this.draw();
    });
    this.headings.forEach((heading, column) =>
      heading.querySelector("button")?.addEventListener("click", () => this.sort(column)),
    );
    for (const row of this.rows.filter((each) => each.matches(".opens"))) {
      row.addEventListener("click", () => this.toggle(row));
    }
    this.draw();
  }

  sort(column) {
    const heading = this.headings[column];
    const isNumber = heading.matches(".number");
    const current = heading.getAttribute("aria-sort");
    const descends = current ? current === "ascending" : isNumber;
    for (const each of this.headings) each.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", descends ? "descending" : "ascending");
    const text = (row) => row.cells[column].textContent.trim();
    const value = (row) => Number(row.cells[column].dataset.value ?? 0);
    const compare = isNumber
      ? (a, b) => value(a) - value(b)
      : (a, b) => text(a).localeCompare(text(b), undefined, { numeric: true });
    const isBlank = (row) => Number(!text(row));
    this.rows.sort((a, b) => isBlank(a) - isBlank(b) || (descends ? compare(b, a) : compare(a, b)));
    this.draw();
  }

  matchesFilters(row) {
    const query = this.search?.value.trim().toLowerCase() ?? "";
    return (
      (!this.scope || row.dataset.scope === this.scope.value) &&
      (!this.ownOnly?.checked || row.matches(".own")) &&
      row.cells[0].textContent.toLowerCase().includes(query)
    );
  }

  draw() {
    const matching = this.rows.filter((row) => this.matchesFilters(row));
    const shown = matching.filter(
      (row, at) => this.showsAll || at < this.limit || this.details.has(row),
    );
    this.body.replaceChildren(...shown.flatMap((row) => [row, this.details.get(row) ?? []].flat()));
    this.nothing.hidden = matching.length > 0;
    this.more.hidden = matching.length <= this.limit;
    this.more.textContent = this.showsAll ? "Show fewer" : `Show all ${matching.length}`;
  }

  toggle(row) {
    if (this.details.has(row)) {
      this.details.get(row).remove();
      this.details.delete(row);
    } else {
      const cell = make("td", "", row.querySelector("template").content.cloneNode(true));
      cell.colSpan = [...row.cells].filter((each) => each.offsetWidth).length || row.cells.length;
      this.details.set(row, make("tr", "detail", cell));
      row.after(this.details.get(row));
    }
    row.querySelector("button").setAttribute("aria-expanded", this.details.has(row));
  }

  find(scope, key) {
    return this.rows.find((row) => row.dataset.scope === scope && row.dataset.key === key);
  }

  reveal(row) {
    if (this.scope) this.scope.value = row.dataset.scope;
    if (this.ownOnly) this.ownOnly.checked = false;
    this.search.value = "";
    if (!this.details.has(row)) this.toggle(row);
    this.draw();
    row.scrollIntoView();
    row.querySelector("button").focus({ preventScroll: true });
  }
}

const listings = new Map(
  [...document.querySelectorAll(".listing")].map((each) => [each.id, new Listing(each)]),
);
