// The report's groups of documents, such as a cell of the confusion matrix. Each opens in a dialog.

const { model, metrics, cells = [], changes = [] } = data;
const classMetrics = metrics?.per_class;
const ABSTAINED_COLUMN = -1;
const LABEL_OUTCOMES = ["found", "missed", "extra"]; // the columns of a multi-label matrix
const CHANGE_TITLES = { fixed: "Better than before", broken: "Worse than before", changed: "Changed, but no better or worse" };

const isCorrectCell = ({ row, column }) => column === (model.is_multilabel ? 0 : row);
const getColumnName = (column) => (column === ABSTAINED_COLUMN ? "no answer" : model.is_multilabel ? LABEL_OUTCOMES[column] : classMetrics[column].label);
// A member is [document index, index of the class to explain].
const renderMember = (member) => renderDocument({ ...data.documents[member[0]], ...data.explanations[member.join()] }, model);

function getGroupTitle({ row, column, outcome }) {
  if (outcome) return CHANGE_TITLES[outcome];
  if (model.is_multilabel) return `${classMetrics[row].label}, ${getColumnName(column)}`;
  return `Labelled ${classMetrics[row].label}, ${column === ABSTAINED_COLUMN ? "" : "predicted "}${getColumnName(column)}`;
}

function renderGroup({ size, members }) {
  const unexplainedCount = members.filter((member) => !data.explanations[member.join()]).length;
  const listedCount = (members.length < size ? `${members.length} of ` : "") + formatCount(size, "document");
  const note = renderNote(
    `${listedCount}, ${model.is_regression ? "the largest errors" : "the most confident"} first.`,
    unexplainedCount > 0 && [` The page has no evidence for ${unexplainedCount} of these; `, renderCode("longfold explain"), " gives it for any document."],
  );
  return [note, members.map(renderMember)];
}

// Opening the dialog pushes a history entry, so that Back closes it.
const dialogViews = new Map(); // title → function that renders the content
let isPointerDownOnBackdrop = false;
const dialog = html("dialog", {
  "aria-labelledby": "dialog-title",
  // A selection that is dragged out of the dialog also ends in a click on the backdrop.
  onpointerdown: (event) => (isPointerDownOnBackdrop = event.target === dialog),
  onclick: (event) => isPointerDownOnBackdrop && event.target === dialog && dialog.close(),
  onclose: () => !dialog.open && history.state && history.back(),
});

function syncDialogWithHistory() {
  const title = history.state?.title;
  if (!dialogViews.has(title)) return dialog.close();
  const closeButton = html("button", { class: "close", onclick: () => dialog.close() }, "Close");
  dialog.replaceChildren(html("div", {}, closeButton, html("h2", { id: "dialog-title" }, title), dialogViews.get(title)()));
  dialog.showModal();
  dialog.scrollTop = 0;
}
addEventListener("popstate", syncDialogWithHistory);

function renderDialogButton(title, renderContent, text, attributes) {
  dialogViews.set(title, renderContent);
  const onclick = () => {
    history.pushState({ title }, "");
    syncDialogWithHistory();
  };
  return html("button", { onclick, ...attributes }, text);
}

const renderGroupButton = (group, text, attributes) => renderDialogButton(getGroupTitle(group), () => renderGroup(group), text, attributes);
