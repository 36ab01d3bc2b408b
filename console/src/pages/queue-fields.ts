// The fields for a time to live and a priority.
import { duration, parseDuration } from "../format.js";
import { input } from "../ui/forms.js";
import { type Setting, setting } from "../ui/settings.js";

/** A time to live in milliseconds, where 0 is none. */
export function ttlSetting(ttlMs: number, hint: string): Setting<number> {
  const control = input({ value: ttlMs > 0 ? duration(ttlMs) : "", placeholder: "None" });
  return setting("Time to live", control, (text) => (text.trim() === "" ? 0 : parseDuration(text)), hint);
}

/** The priority of a queue's topic. It is left empty if the topic is not chosen yet, and so may have one already. */
export function prioritySetting(priority?: number): Setting<number> {
  const control = input({ type: "number", min: 0, max: 255, value: priority ?? "" });
  return setting("Priority", control, Number, "From 0 to 255, for all of the queue's bindings to the topic. Higher goes first.");
}
