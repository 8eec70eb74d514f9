// Failures in words that a reviewer can act on. The service's own messages are written for programmers.

const REFUSALS = {
  replaced: "it had gone back to the queue and was taken again",
  handed_back: "it had gone back to the queue",
  ended: "it had already been closed, by its deadline, an operator or a reviewer",
  answered: "you had already given it another answer",
  answered_by_another: "another reviewer answered it first",
  needs_another: "you have answered it before, and it now needs a second person's view",
  not_answered: "your first answer to it wasn't recorded",
  not_yours: "it belongs to another reviewer",
  unknown_case: "it has been deleted",
  unknown_class: "that class is no longer offered",
};
const NOUNS = { answer: "answer", correct: "correction" };

export const countAnswers = (count) => (count === 1 ? "1 answer is" : `${count.toLocaleString()} answers are`);

export function describeEntry({ verb, id, label }) {
  return `Your ${verb in NOUNS ? `${NOUNS[verb]} “${label}”` : `“${verb}”`} for case ${id}`;
}

/** Why the service has finally refused a step on a case. It follows "since". */
export const describeRefusal = ({ problem }) => REFUSALS[problem.reason] ?? "the service turned it down";

/** Why a call failed. It follows "since". */
export function describeTrouble({ outage, gateway, status }) {
  if (outage) return status ? "the service is busy or partly down" : "the service can't be reached";
  if (gateway !== null) return "something else replied in the service's place";
  if (status === 403) return "the service doesn't allow this page or key";
  return status === 422 ? "the service doesn't accept this team or name" : "the service ran into a fault";
}

/** Empty where waiting is all that there is to do. */
export function adviseOn({ outage, gateway }) {
  if (outage) return "";
  const first = gateway === null ? "Reload the page." : "You may need to sign in to your network again: reload the page.";
  return `${first} If that doesn't help, tell whoever runs the service.`;
}
