import { count } from "../format.js";
import { type Child, h, patch, type Props } from "./dom.js";
import { button, dim } from "./parts.js";

type SortKey = number | bigint | string;

/**
 * A column's title, its cell for a row, its classes, and what a PagedTable sorts it by. Of the classes, "num" aligns
 * it right, "barred" has a bar after the number, "fill" takes the spare width, and "clip" and "wrap" hold long text.
 * On a phone, "minor" is left out and "detail" moves under the row's first cell.
 */
export type Column<Row> = [title: string, cell: (row: Row) => Child, classes?: string, sortKey?: (row: Row) => SortKey];

/** No table puts more rows than this in the page. */
export const MAX_ROWS = 500;
const PAGE_ROWS = 100;

/** The width below which style.css lays the page out for a phone. */
const phone = matchMedia("(width < 720px)");

const hasClass = <Row>([, , classes]: Column<Row>, name: string) => classes?.split(" ").includes(name) ?? false;

interface RowOptions<Row> {
  /** What a click on a row does. */
  open?: (row: Row) => void;
  /** Identifies a row, so that the focus stays with it when the table is patched. */
  key?: (row: Row) => string;
}

export function table<Row>(rows: Row[], columns: (Column<Row> | false)[], open?: (row: Row) => void, key?: (row: Row) => string): HTMLElement {
  const header = ([title, , classes]: Column<Row>) => h("th", { class: classes }, title);
  return h(
    "div",
    { class: "table" },
    grid(rows.slice(0, MAX_ROWS), columns.filter((column) => column !== false), header, { open, key }),
    rows.length > MAX_ROWS && h("p", { class: "foot" }, `The first ${MAX_ROWS} of ${count(rows.length)} are shown.`),
  );
}

function grid<Row>(rows: Row[], columns: Column<Row>[], header: (column: Column<Row>) => Child, { open, key }: RowOptions<Row>): HTMLElement {
  const details = phone.matches ? columns.filter((column) => hasClass(column, "detail")) : [];
  const shown = columns.filter((column) => !details.includes(column));
  const detailsOf = (row: Row) => details.map(([title, cell]) => h("div", { class: "detail-line" }, title && dim(`${title} `), cell(row)));
  const line = (row: Row) => {
    const cells = shown.map(([, cell, classes], i) => h("td", { class: classes }, cell(row), i === 0 && detailsOf(row)));
    return h("tr", { "data-key": key?.(row), ...(open && opener(() => open(row), cells)) }, cells);
  };
  return h("table", {}, h("thead", {}, h("tr", {}, shown.map(header))), h("tbody", {}, rows.map(line)));
}

/** Makes a row open on a click. One that has no link or button of its own takes the focus, and opens on Enter. */
function opener(open: () => void, cells: HTMLElement[]): Props {
  const controls = "a, button, input, label";
  return {
    class: "opens",
    tabindex: cells.some((cell) => cell.querySelector("a, button")) ? undefined : 0,
    onclick(event: MouseEvent) {
      const onControl = (event.target as Element).closest(controls);
      if (!onControl && !String(getSelection())) open();
    },
    onkeydown(event: KeyboardEvent) {
      if (event.key !== "Enter" || event.target !== event.currentTarget) return;
      event.preventDefault(); // Otherwise the key would also press a button of a dialog that it opens.
      open();
    },
  };
}

/** A table of any number of rows, which the user sorts by a column and pages through. */
export class PagedTable<Row> {
  readonly element = h("div");
  #rows: Row[] = [];
  #columns: Column<Row>[];
  #page = 0;
  #sortBy?: string;
  /** Whether the order is the opposite of the column's usual one, in which numbers fall and text rises. */
  #reversed = false;

  /** `sortBy` is the title of the column to sort by at first. */
  constructor(
    columns: (Column<Row> | false)[],
    private readonly options: RowOptions<Row> & { sortBy?: string } = {},
  ) {
    this.#columns = columns.filter((column) => column !== false);
    this.#sortBy = options.sortBy;
  }

  /** Replaces the rows, and the columns if they are given. It keeps the order and the page that the user chose. */
  show(rows: Row[], columns?: (Column<Row> | false)[]): void {
    this.#rows = rows;
    if (columns) this.#columns = columns.filter((column) => column !== false);
    this.#draw();
  }

  #draw(): void {
    const lastPage = Math.max(0, Math.ceil(this.#rows.length / PAGE_ROWS) - 1);
    this.#page = Math.min(this.#page, lastPage);
    const first = this.#page * PAGE_ROWS;
    const rows = this.#sorted().slice(first, first + PAGE_ROWS);
    const pager = h(
      "p",
      { class: "foot" },
      `${count(first + 1)} to ${count(first + rows.length)} of ${count(this.#rows.length)}`,
      h("span", { class: "actions" }, this.#pageButton("Previous", this.#page - 1, lastPage), this.#pageButton("Next", this.#page + 1, lastPage)),
    );
    patch(this.element, h("div", { class: "table" }, grid(rows, this.#columns, (column) => this.#header(column), this.options)), lastPage > 0 && pager);
  }

  #pageButton(label: string, page: number, lastPage: number): HTMLElement {
    const exists = page >= 0 && page <= lastPage;
    const turn = () => {
      if (!exists) return;
      this.#page = page;
      this.#draw();
    };
    // A disabled button would lose the focus.
    return h("button", { type: "button", class: "small", "aria-disabled": !exists && "true", onclick: turn }, label);
  }

  #descends(column: Column<Row>): boolean {
    return hasClass(column, "num") !== this.#reversed;
  }

  #sorted(): Row[] {
    const column = this.#columns.find(([title]) => title === this.#sortBy);
    const sortKey = column?.[3];
    if (!column || !sortKey) return this.#rows;
    const direction = this.#descends(column) ? -1 : 1;
    const keyed = this.#rows.map((row) => ({ row, key: sortKey(row) }));
    keyed.sort((a, b) => direction * (Number(a.key > b.key) - Number(a.key < b.key)));
    return keyed.map(({ row }) => row);
  }

  #header(column: Column<Row>): HTMLElement {
    const [title, , classes, sortKey] = column;
    if (!sortKey) return h("th", { class: classes }, title);
    const chosen = title === this.#sortBy;
    const sort = () => {
      this.#reversed = chosen && !this.#reversed;
      this.#sortBy = title;
      this.#page = 0;
      this.#draw();
    };
    const order = this.#descends(column) ? "descending" : "ascending";
    return h("th", { class: classes, "aria-sort": chosen && order }, button(title, sort, "sort"));
  }
}
