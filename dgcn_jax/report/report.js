for (const card of document.querySelectorAll("article")) {
  const light = (word) => {
    const weights = word?.dataset.light.split(" ").map(Number) ?? [];
    card.classList.toggle("lit", Boolean(word));
    card.querySelectorAll(".light").forEach((box, i) => (box.style.opacity = (weights[i] ?? 0) / 100));
    card.querySelectorAll(".box").forEach((box, i) => box.classList.toggle("most", weights[i] === 100));
  };
  for (const word of card.querySelectorAll(".word")) {
    word.onmouseenter = word.onfocus = () => light(word);
    word.onmouseleave = word.onblur = () => light(card.querySelector(".word:focus"));
  }
}
