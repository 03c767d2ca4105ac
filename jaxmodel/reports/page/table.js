// A sortable table that keeps one page of rows in the document, however many there are.
// A column is {title, value(row), show(value, row), text}: `value` sorts, `show` formats, `text` aligns left.
// Its `style` names classes: `long` text wraps, and narrow windows drop `minor` columns, and then `lesser` ones.

const collator = new Intl.Collator("en", { numeric: true });

const classesOf = (column) => `${column.text ? "text" : ""} ${column.style ?? ""}`;

class Table {
  constructor(id, { pageSize = 15, onChoose = null, isChosen = () => false } = {}) {
    Object.assign(this, { holder: byId(id), pageSize, onChoose, isChosen, sortedBy: null, descending: true });
  }

  show(columns, rows, sortedBy = null) {
    if (!columns.some((column) => column.title === this.sortedBy)) Object.assign(this, { sortedBy, descending: true });
    Object.assign(this, { columns, rows, page: 0 });
    this.draw();
  }

  sorted() {
    const column = this.columns.find((column) => column.title === this.sortedBy);
    if (!column) return this.rows;
    const compare = column.text ? collator.compare : (a, b) => (a ?? -1) - (b ?? -1);
    return [...this.rows].sort((a, b) => (this.descending ? -1 : 1) * compare(column.value(a), column.value(b)));
  }

  heading(column, position) {
    const onclick = () => {
      this.descending = this.sortedBy === column.title ? !this.descending : !column.text;
      Object.assign(this, { sortedBy: column.title, page: 0 });
      this.draw();
      this.holder.querySelectorAll("th button")[position].focus();
    };
    const ariaSort = this.sortedBy !== column.title ? "none" : this.descending ? "descending" : "ascending";
    return element("th", { className: classesOf(column), ariaSort }, element("button", { onclick }, column.title));
  }

  line(row) {
    const cells = this.columns.map((column) => {
      const value = column.value(row);
      const shown = (column.show ?? (column.text ? String : number))(value, row);
      return element("td", { className: classesOf(column), title: column.tip?.(row) ?? "", style: `--length: ${String(value).length}` }, shown);
    });
    const line = element("tr", { className: this.isChosen(row) ? "chosen" : "" }, ...cells);
    const onclick = () => this.onChoose(row);
    const onkeydown = (event) => {
      const neighbour = { ArrowDown: line.nextElementSibling, ArrowUp: line.previousElementSibling }[event.key];
      if (!neighbour && event.key !== "Enter" && event.key !== " ") return;
      event.preventDefault();
      if (neighbour) neighbour.focus();
      else onclick();
    };
    return this.onChoose ? Object.assign(line, { tabIndex: 0, onclick, onkeydown }) : line;
  }

  pager(start, end) {
    const turn = (step) => () => {
      this.page += step;
      this.draw();
      const buttons = [...this.holder.querySelectorAll(".controls button:enabled")];
      buttons.at(step > 0 ? -1 : 0).focus();
    };
    return element(
      "div",
      { className: "controls", hidden: this.rows.length > 0 && this.rows.length <= this.pageSize },
      element("button", { onclick: turn(-1), disabled: start === 0 }, "Previous"),
      element("button", { onclick: turn(1), disabled: end === this.rows.length }, "Next"),
      element("span", { className: "note" }, end ? `${start + 1}–${end} of ${number(this.rows.length)}` : "None"),
    );
  }

  draw() {
    const start = this.page * this.pageSize;
    const rows = this.sorted().slice(start, start + this.pageSize);
    const head = element("thead", {}, element("tr", {}, ...this.columns.map(this.heading, this)));
    const table = element("table", {}, head, element("tbody", {}, ...rows.map(this.line, this)));
    this.holder.replaceChildren(element("div", { className: "scroll" }, table), this.pager(start, start + rows.length));
  }
}
