// Turns the card's snippet into a function from a photo to all its outputs. It runs in Node.js and in a browser.

/** Return that function for the snippet's module. */
export function vectorsOf({ predict, network }, activation) {
  if (activation === "embedding") return predict;
  // The snippet answers with names, which can repeat. So each class is renamed to its index.
  const labels = network.config.id2label;
  const count = Object.keys(labels).length;
  for (const index of Object.keys(labels)) labels[index] = Number(index);
  return async (photo) => {
    const answers = await predict(photo, Infinity);
    if (answers.length !== count || !answers.every(({ label }) => label < count)) {
      throw new Error(`the model has ${answers.length} outputs, and its config names ${count} classes`);
    }
    const vector = new Float32Array(count);
    for (const { label, score } of answers) vector[label] = score;
    return vector;
  };
}
