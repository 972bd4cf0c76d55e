// Add the leaves up in single precision and in order, as ONNX Runtime did when the mistakes were counted.
function treeScores(inputs) {
  const single = Math.fround;
  const sums = model.trees.base.map(() => 0);
  for (const tree of model.trees.nodes) {
    let node = tree[0];
    while (node.length === 4) node = tree[inputs[node[0]] <= node[1] ? node[2] : node[3]];
    sums[node[0]] = single(sums[node[0]] + node[1]);
  }
  const logits = sums.map((sum, place) => single(sum + model.trees.base[place]));
  if (logits.length === 1) logits.unshift(0);
  const odds = logits.map((logit) => single(Math.exp(single(logit - Math.max(...logits)))));
  const total = odds.reduce((sum, one) => single(sum + one));
  let chances = odds.map((one) => single(one / total));
  if (sums.length === 1) chances = chances.map((own, place) => (own < chances[1 - place] ? single(1 - chances[1 - place]) : own));
  return chances.map((chance) => Math.log(Math.max(chance, model.trees.least)));
}

// Read an input. `doubt` marks a value that the model does not know, and `fault` one that cannot be read.
function read(field, input) {
  const gap = field.knowsGaps ? {} : { doubt: "Missing, which training seldom or never saw." };
  if (field.levels) {
    const place = input.selectedIndex - 1, count = field.levels.length;
    if (place === count) return { value: count + 1, doubt: "The model does not know this level." };
    return place < 0 ? { value: count, isEmpty: true, ...gap } : { value: place };
  }
  const text = input.value.trim();
  if (input.validity.badInput) return { fault: "Complete this date, or clear it." };
  if (!text) return { value: NaN, isEmpty: true, ...gap };
  // A phone may offer only a decimal comma. Three digits after one could be thousands.
  const plain = /^[-+]?[1-9]\d{0,2},\d{3}$/.test(text) ? text : text.replace(",", ".");
  const isNumber = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i.test(plain);
  const value = field.isDate ? input.valueAsNumber / 86400000 : isNumber ? Number(plain) : NaN;
  if (!Number.isFinite(value)) return { fault: "Write a plain number, such as 1250 or 1.25." };
  if (field.gapCodes.includes(value)) return { value, doubt: "This is read as a code for a missing value." };
  const isOutside = (range) => value < range[0] || value > range[1];
  if (isOutside(field.range)) {
    const clipped = field.isClipped ? `, so it is read as ${field.ends[value < field.range[0] ? 0 : 1]}` : "";
    return { value, doubt: `This is outside the range that the model knows${clipped}.` };
  }
  const isFar = field.extent && isOutside(field.extent);
  return isFar ? { value, doubt: "This is far outside the values that the model saw. Check its unit." } : { value };
}

function percent(chance) {
  return chance < 0.0005 ? "under 0.1%" : chance > 0.9995 ? "over 99.9%" : `${(100 * chance).toFixed(1)}%`;
}

function show(id, text) {
  document.getElementById(id).textContent = text;
}

function update() {
  const cells = model.fields.map((field, place) => read(field, document.getElementById(`input-${place}`)));
  const isBlank = cells.every((cell) => cell.isEmpty);
  cells.forEach((cell, place) => show(`input-${place}-notice`, isBlank ? "" : cell.fault || cell.doubt || ""));
  const named = (key) => {
    const names = model.fields.filter((_, place) => cells[place][key]).map((field) => field.name);
    return names.slice(0, 3).join(", ") + (names.length > 3 ? ` and ${names.length - 3} more` : "");
  };
  for (const id of ["decision", "notices", "probabilities"]) show(id, "");
  if (isBlank) return show("risk", "Enter the values to see the risk.");
  if (cells.some((cell) => cell.fault)) return show("risk", `Correct ${named("fault")} to see the risk.`);
  const [place, ...chances] = predict(cells.map((cell) => cell.value));
  const shown = model.outcome ?? place;
  const event = model.target ? `that ${model.target} is` : "of";
  show("risk", `${model.outcome === null ? "Probability" : "Risk"} ${event} “${model.labels[shown]}”${model.horizon}: ${percent(chances[shown])}`);
  show("decision", `The model predicts “${model.labels[place]}”${model.horizon}.`);
  if (model.outcome === null) show("probabilities", model.labels.map((label, at) => `${label}: ${percent(chances[at])}`).join("; "));
  if (cells.some((cell) => cell.doubt)) show("notices", `The answer may be far off. See ${named("doubt")}.`);
}

for (const event of ["input", "change"]) document.forms[0].addEventListener(event, update);
document.forms[0].addEventListener("submit", (event) => event.preventDefault());
update();
