import { Client } from "@arusmq/client";

const MAX_ROWS = 100;
const MAX_CELL_LENGTH = 200;
const HOUR_MS = 60 * 60 * 1000;

const form = document.querySelector("form");
const rows = document.querySelector("tbody");
const status = document.querySelector("#status");
const problem = document.querySelector("#problem");

function showStatus(text) {
  status.textContent = text;
  status.classList.toggle("live", text === "Live");
}

// Anyone may have produced the record, so a value that is not an order is shown as it is.
function orderIn(record) {
  const text = record.text();
  try {
    const { customer, item = text, quantity } = JSON.parse(text);
    return [customer, item, quantity];
  } catch {
    return [record.keyText(), text, null];
  }
}

function show(record) {
  const row = rows.insertRow(0);
  for (const field of [record.time.toLocaleTimeString(), ...orderIn(record), `${record.partition} · ${record.offset}`]) {
    const text = typeof field === "string" ? field : JSON.stringify(field ?? undefined);
    // As text, never as markup.
    row.insertCell().textContent = text?.slice(0, MAX_CELL_LENGTH);
  }
  if (rows.rows.length > MAX_ROWS) rows.deleteRow(-1);
}

async function placeOrder(producer) {
  const { customer, item, quantity } = Object.fromEntries(new FormData(form));
  problem.textContent = "";
  try {
    // The key keeps each customer's orders in order.
    await producer.send({ key: customer, value: JSON.stringify({ customer, item, quantity: Number(quantity) }) });
  } catch (error) {
    problem.textContent = `The order ${error.outcomeUnknown ? "may not have been" : "was not"} placed: ${error.message}`;
  }
}

try {
  const client = new Client({ url: new URLSearchParams(location.search).get("broker") ?? "http://127.0.0.1:7450" });
  const producer = await client.producer({ topic: "orders" });
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    placeOrder(producer);
  });
  form.querySelector("button").disabled = false;

  const orders = await client.reader({
    topics: ["orders"],
    from: new Date(Date.now() - HOUR_MS),
    onDisconnect: () => showStatus("Reconnecting"),
    onReconnect: () => showStatus("Live"),
  });
  showStatus("Live");
  for await (const record of orders) show(record);
} catch (error) {
  showStatus("Offline");
  problem.textContent = error.message;
}
