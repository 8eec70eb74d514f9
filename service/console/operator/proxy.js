// What the console shows under `deferral proxy`: the task, and the requests that were relayed instead of learnt.

import { byId, element, setChildren } from "../shared/dom.js";
import { count, counted, moment, percent } from "../shared/format.js";
import { linkTo } from "./navigation.js";
import { figure, line, showTable, withDetail } from "./table.js";

// A client's first few calls, such as for the list of models, are no cause for a warning.
const FEWEST_TO_WARN = 10;
const QUIET_MS = 30 * 60_000;
const FEWEST_ONE_OFFS = 5;
const CLASSES_SHOWN = 8;
const CHANGING =
  "A message before the last seems to change each time, as with a date, a name or a chat's history, so there is no one prompt to learn. Move what changes into the last message.";
const PASSED_OVER = "It didn't become the task, since a proxy further on has it.";

const total = (prompts) => prompts.reduce((sum, each) => sum + each.requests, 0);
// The service writes times in one form, which sorts as text.
const newest = (prompts) => prompts.reduce((one, other) => (other.last_at > one.last_at ? other : one));
const code = (text) => element("code", {}, text);
const quoted = (text) => element("span", {}, "“", element("bdi", {}, text), "”");

export function showProxy({ now: { proxy }, model }) {
  byId("relayed-card").hidden = !proxy?.prompts.length;
  if (!proxy) return setChildren(byId("task-card"), line("This service wasn't started with deferral proxy."));
  setChildren(byId("task-card"), ...(proxy.task ? describeTask(proxy.task, model.classes) : describeWaiting()));
  const rows = withOneOffsJoined(proxy.prompts);
  byId("adopting").hidden = !rows.some(isAdoptable);
  showTable(byId("relayed"), rows, [
    ["Prompt", describePrompt, "words"],
    ["Why", (each) => describeReason(each, model.name, proxy.task), "words"],
    ["Requests, all time", (each) => withDetail(count(each.requests), `last ${moment(each.last_at)}`), "number"],
  ], "");
}

export function relayedTile({ relayed, decided }) {
  const all = Object.values(relayed).reduce((sum, each) => sum + each);
  return [figure(percent(all && all / (all + decided)), ""), line(`${count(all)} of ${counted(all + decided, "request")}`, all > decided ? "caution" : "muted")];
}

const describeTask = ({ id, model, instructions }, classes) => [
  element("h3", {}, "Task ", code(id)),
  element("p", {}, instructions ? quoted(instructions) : "No system message"),
  element("p", { class: "muted" }, ...modelAndClasses(model, classes)),
];

export const describeWaiting = () => [
  element("h3", {}, "Waiting for a task"),
  element("p", {}, "Give your app this base URL, and keep its own API key:"),
  code(new URL("v1", location).href),
  line("The task will be the first request that asks for one of a fixed set of answers: by a JSON schema or a forced tool with one enum or boolean, or by a bare word if the proxy has --classes."),
];

function modelAndClasses(model, classes) {
  const more = classes.length > CLASSES_SHOWN ? ", …" : "";
  const listed = classes.length ? [` · ${count(classes.length)} classes: `, element("bdi", {}, classes.slice(0, CLASSES_SHOWN).join(", ")), more] : [];
  return [element("bdi", {}, model), ...listed];
}

/** Returns the concerns about the relays that were last seen after `since`. */
export function proxyConcerns(proxy, since) {
  const recent = proxy?.prompts.filter((each) => !since || each.last_at >= since) ?? [];
  return [failureConcern(recent), total(recent) >= FEWEST_TO_WARN && shareConcern(recent, proxy)];
}

const concern = (title, cause, tone = "caution") => ({ tone, title, cause, link: linkTo("proxy", "See which") });

function failureConcern(prompts) {
  const failed = prompts.find((each) => each.reason === "failed");
  return failed && concern("Requests were relayed because the model or the ledger failed", `The last was at ${moment(failed.last_at)}. The log has the cause.`, "error");
}

function shareConcern(prompts, { task, decided, last_decided_at: decidedAt }) {
  if (!task) return concern("Every request is relayed", "None has been a task, so nothing is saved.");
  if (total(prompts) > decided) return concern("Most requests are relayed", "They aren't the task, so this proxy saves nothing on them.");
  // Counts are for all time, so after a long run they would hide that the app has changed its prompt.
  const chats = prompts.filter((each) => each.model);
  const replaced = chats.length > 0 && new Date(newest(chats).last_at) - new Date(decidedAt) > QUIET_MS;
  return replaced && concern(`The task has had no request since ${moment(decidedAt)}`, "Other prompts are still relayed. Has the app's prompt changed?");
}

/** Returns the prompts, commonest first, with one row in place of many alike that each came once. */
function withOneOffsJoined(prompts) {
  const groups = new Map();
  for (const each of prompts) {
    const key = each.requests === 1 && each.model ? JSON.stringify([each.reason, each.model, each.classes]) : each.id;
    groups.set(key, [...(groups.get(key) ?? []), each]);
  }
  const joined = (group) => (group.length < FEWEST_ONE_OFFS ? group : [{ ...newest(group), requests: group.length, isJoined: true }]);
  return [...groups.values()].flatMap(joined).sort((one, other) => other.requests - one.requests);
}

const isAdoptable = ({ classes, isJoined }) => classes.length > 0 && !isJoined;

function describePrompt({ id, reason, model, excerpt, classes, requests, isJoined }) {
  if (id === reason) return ["failed", "unreadable"].includes(reason) ? "Not recorded" : "Others, too rare or too old to list";
  if (reason === "other_route") return element("bdi", {}, excerpt);
  const start = isJoined ? `${count(requests)} prompts that each came once. The latest: ` : "";
  return element("span", {}, start, excerpt ? quoted(excerpt) : "No system message", element("small", {}, ...modelAndClasses(model, classes)));
}

function describeReason(prompt, name, task) {
  const command = `deferral adopt ${prompt.id}${name === "default" ? "" : ` --model ${name}`}`;
  const particular = prompt.reason === "other_prompt" && (prompt.isJoined ? CHANGING : !task && PASSED_OVER);
  return element("span", { class: prompt.reason === "failed" ? "error" : "" }, particular || prompt.explanation, isAdoptable(prompt) ? code(command) : "");
}
