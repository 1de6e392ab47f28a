document.addEventListener("DOMContentLoaded", () => {
  // A browser would break the line between a formula and its full stop.
  for (const formula of document.querySelectorAll("article span.math")) {
    const after = formula.nextSibling;
    const punctuation = after?.nodeType === Node.TEXT_NODE && after.data.match(/^[.,;:?)]+/);
    if (!punctuation) continue;
    after.splitText(punctuation[0].length);
    const unbroken = Object.assign(document.createElement("span"), { className: "nf-unbroken" });
    formula.before(unbroken);
    unbroken.append(formula, after);
  }

  for (const figure of document.querySelectorAll(".nf-figure")) {
    figure.addEventListener("click", () => figure.closest(".output").classList.toggle("nf-enlarged"));
  }
});
