// The page of `longfold explain --html`.

document.title = `longfold: evidence of ${data.model.name}`;
updateElement(main, {}, [
  html("h1", {}, "Evidence"),
  renderModel(data.model),
  renderSource(data.source),
  renderWeightNote(data.model),
  data.documents.map((view) => renderDocument(view, data.model)),
  data.has_more && renderNote(`The data has more than ${formatCount(data.documents.length, "document")}; --limit says how many to show.`),
]);
