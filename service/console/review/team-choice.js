// The choice of a reviewer's team: the key's, else the one in the address, else the one that they pick.

import { adviseOn, describeFailure, sleep } from "../shared/api.js";
import { element } from "../shared/dom.js";
import { foldName } from "../shared/format.js";
import { readQueue } from "./leased-cases.js";

const TEAM = "deferral.team";

/** Resolves to why a key can get no cases, if it names a team that the service doesn't have. */
export async function checkTeam({ expert }) {
  try {
    if (expert) await readQueue();
  } catch (error) {
    if (error.problem?.reason !== "unknown_team") throw error;
    return `That key is for the team “${expert}”, which this service doesn't have. Ask whoever runs it for a new key.`;
  }
}

/** Resolves to {team, teams}. `team` is null where there is only one queue, and nothing names it. */
export async function chooseTeam(place, person) {
  if (person.expert) return { team: person.expert, teams: [person.expert] };
  const teams = await listTeams(place);
  const named = (text) => text && teams.find((name) => foldName(name) === foldName(text));
  const asked = new URLSearchParams(location.search).get("expert");
  let team = null;
  if (asked && teams.length) team = named(asked) ?? (await ask(place, teams, `No team is named “${asked}”.`));
  else if (teams.length > 1) team = named(localStorage.getItem(TEAM)) || (await ask(place, teams, ""));
  if (team) {
    localStorage.setItem(TEAM, team);
    // So that a reload keeps this tab's team, whatever another tab chooses.
    history.replaceState(null, "", address(team));
  }
  place.replaceChildren();
  return { team, teams };
}

/** Shows the team. Before the page moves to another, `leave` is awaited, and resolves to whether to go on. */
export function showTeam(place, { team, teams }, leave) {
  place.hidden = team === null;
  if (team === null) return;
  if (teams.length < 2) return place.replaceChildren("Team ", element("bdi", { class: "clipped" }, team));
  const change = async ({ target }) => {
    if (await leave()) location.replace(address(target.value));
    else target.value = team;
  };
  const choice = element("select", { "aria-label": "Team", change }, ...teams.map((name) => element("option", { value: name }, name)));
  choice.value = team;
  // A class's key or a shortcut would otherwise pick the team that starts with that letter.
  choice.addEventListener("keypress", (event) => event.key.trim().length === 1 && event.preventDefault());
  place.replaceChildren("Team ", choice);
}

const address = (team) => `?${new URLSearchParams({ expert: team })}`;

async function listTeams(place) {
  for (;;) {
    try {
      return (await readQueue()).experts;
    } catch (error) {
      if (error.status === 401) location.reload();
      const text = `Trying again, since ${describeFailure(error)}. ${adviseOn(error)}`;
      place.replaceChildren(element("p", { class: "banner", role: "status" }, text));
      await sleep(1000);
    }
  }
}

function ask(place, teams, problem) {
  return new Promise((resolve) => {
    const buttons = teams.map((name) => element("button", { type: "button", click: () => resolve(name) }, element("bdi", {}, name)));
    const hint = element("p", { class: "muted" }, "Each team has its own cases. This browser remembers your choice.");
    const alert = problem && element("p", { class: "error", role: "alert" }, problem);
    place.replaceChildren(element("section", { class: "card sign-in teams" }, element("h2", {}, "Which team are you in?"), hint, alert, ...buttons));
    buttons[0].focus();
  });
}
