// Views are built only by h, which makes every string a text node. Nothing is ever parsed as HTML.

const drawn = new Set(["svg", "path", "rect", "circle", "title"]);

// h("p.note.wide", {title: "x"}, "text", child) makes an element. The attributes are optional.
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = drawn.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  if (classes.length) element.setAttribute("class", classes.join(" "));
  if (children[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) {
      if (present(value)) element.setAttribute(name, value);
    }
  }
  for (const child of children.flat(Infinity)) {
    if (present(child) && child !== "") element.append(child);
  }
  return element;
}

const present = value => value !== undefined && value !== null && value !== false;

// patch makes an element like another and leaves alone what is the same, so that
// focus, scrolling, typing and selected text outlast a refresh.
export function patch(element, model) {
  for (const name of element.getAttributeNames()) {
    if (!model.hasAttribute(name)) element.removeAttribute(name);
  }
  for (const { name, value } of model.attributes) {
    if (element.getAttribute(name) !== value) element.setAttribute(name, value);
  }
  const have = [...element.childNodes], want = [...model.childNodes];
  want.forEach((node, i) => {
    if (!have[i]) element.append(node);
    else if (have[i].nodeName !== node.nodeName) have[i].replaceWith(node);
    else if (node.nodeType === Node.ELEMENT_NODE) patch(have[i], node);
    else if (have[i].data !== node.data) have[i].data = node.data;
  });
  have.slice(want.length).forEach(node => node.remove());
}
