import { type Child, h, patch } from "./dom.js";
import { card } from "./parts.js";
import { type Column, PagedTable } from "./table.js";

/** A card with a PagedTable, or with a message while there are no rows. Its element must not be given to patch. */
export class TableCard<Row> {
  readonly element: HTMLElement;
  readonly #table: PagedTable<Row>;
  readonly #message = h("div");

  constructor(title: Child, options: ConstructorParameters<typeof PagedTable<Row>>[1]) {
    this.#table = new PagedTable([], options);
    this.element = card(title, this.#table.element, this.#message);
  }

  show(rows: Row[], columns: (Column<Row> | false)[], whenEmpty?: Child): void {
    this.#table.show(rows, columns);
    this.#table.element.hidden = rows.length === 0;
    patch(this.#message, rows.length === 0 && whenEmpty);
  }
}

/** Puts lasting elements in a region, at first and after a poll has emptied it. */
export function fillOnce(region: Element, ...elements: Element[]): void {
  if (!region.hasChildNodes()) region.append(...elements);
}
