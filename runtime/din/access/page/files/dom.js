// Builds elements. Strings become text nodes, and no markup is ever parsed.

export const byId = (id) => document.getElementById(id);

const builder = (namespace) => (tag, attributes = {}, ...children) => {
  const element = document.createElementNS(namespace, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
};
export const html = builder("http://www.w3.org/1999/xhtml");
export const svg = builder("http://www.w3.org/2000/svg");

// Changes only what differs, so that selections, tooltips and animations outlive an update.
export function show(parent, ...children) {
  const wanted = children.flat().filter(Boolean);
  for (const extra of [...parent.childNodes].slice(wanted.length)) extra.remove();
  for (const [index, child] of wanted.entries()) {
    const node = typeof child === "string" ? new Text(child) : child;
    const old = parent.childNodes[index];
    if (!old) parent.append(node);
    else if (old.nodeName !== node.nodeName || old instanceof Text) old.isEqualNode(node) || old.replaceWith(node);
    else update(old, node);
  }
}

function update(old, wanted) {
  for (const name of old.getAttributeNames()) if (!wanted.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of wanted.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  show(old, [...wanted.childNodes]);
}
