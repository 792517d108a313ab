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

const pager = document.querySelector("#pager");
if (pager) {
  const PAGE = 12;
  const list = document.querySelector("#entries");
  const [order, find, place] = pager.querySelectorAll("select, input, output");
  const [previous, next] = pager.querySelectorAll("button");
  const entries = [...list.children].map((item) => {
    const texts = [...item.querySelectorAll("p[dir], span, li")].map((part) => part.textContent);
    return { item, text: texts.join("\n").toLowerCase() };
  });
  let first = 0;
  const show = (from) => {
    const found = entries.filter(({ text }) => text.includes(find.value.trim().toLowerCase()));
    if (order.value === "best") found.reverse();
    first = from;
    const last = Math.min(first + PAGE, found.length);
    list.replaceChildren(...found.slice(first, last).map(({ item }) => item));
    place.value = found.length ? `${first + 1} to ${last} of ${found.length}` : "None found";
    previous.disabled = first === 0;
    next.disabled = last === found.length;
    if (list.getBoundingClientRect().top < 0) list.scrollIntoView();
  };
  order.onchange = find.oninput = () => show(0);
  previous.onclick = () => show(first - PAGE);
  next.onclick = () => show(first + PAGE);
  pager.hidden = false;
  show(0);
}
