// Gradio reloads the page after a reconnect, so the inputs are kept in the tab's session storage. They are read from
// the DOM, because Gradio dispatches no event while it is disconnected. page.py calls this function on page load.
(defaults, labels, acceptsHints) => {
  const saveInputs = () => {
    const [text, words] = Array.from(document.querySelectorAll("#inputs textarea"), (textarea) => textarea.value);
    const label = document.querySelector("#label input")?.value;
    sessionStorage.inputs = JSON.stringify([text, words, label, document.querySelector("#force input").checked]);
  };
  try {
    const stored = sessionStorage.inputs;
    window.addEventListener("pagehide", saveInputs);
    document.addEventListener("visibilitychange", saveInputs);
    const [text, words, label, force] = JSON.parse(stored);
    // The server may have been restarted with another model.
    return [text, words, labels.includes(label) ? label : "", force || !acceptsHints];
  } catch {
    // Nothing is stored, or the browser's storage is disabled.
    return defaults;
  }
}
