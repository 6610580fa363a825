"""A workbench as a user meets it on the page."""

from playwright.sync_api import expect


class Bench:
    def __init__(self, notebook, root, name="bench"):
        self.notebook, self.page, self.root, self.name = notebook, notebook.page, root, name
        self.card, self.graph = root.get_by_role("complementary"), root.locator("svg.main")
        self.dialog, self.selected_row = root.get_by_role("dialog"), root.locator("[data-finding][aria-current]")
        self.graph.locator(".node").first.wait_for(state="attached")

    def button(self, name):
        return self.root.get_by_role("button", name=name, exact=True)

    def click(self, *names):
        for name in names:
            self.button(name).click()

    def tab(self, name):
        self.root.get_by_role("tab", name=name).click()
        return self.root.get_by_role("tabpanel")

    def node(self, name):
        return self.graph.locator(f'[data-node="{name}"]')

    def press(self, *keys):
        self.root.focus()
        for key in keys:
            self.page.keyboard.press(key)

    def search(self, text):
        self.root.get_by_role("combobox", name="Search").fill(text)
        return self.root.get_by_role("listbox").get_by_role("option")

    def go_to(self, name):
        """Select a node or a tensor by its exact name."""
        expect(self.search(name).first).to_contain_text(name)
        self.page.keyboard.press("Enter")
        expect(self.card.locator(".heading")).to_contain_text(name)

    def fill(self, button, fields, submit="Apply"):
        """Open a form, set its fields and send it."""
        self.click(button)
        for label, value in fields.items():
            control = self.dialog.get_by_label(label, exact=True)
            if isinstance(value, bool):
                control.set_checked(value)
            elif control.evaluate("control => control.tagName") == "SELECT":
                control.select_option(value)
            else:
                control.fill(value)
        self.dialog.get_by_role("button", name=submit, exact=True).click()

    def ask(self, expression):
        """The value of an expression in the kernel, where `editor` is this workbench's."""
        return self.notebook.ask(f"(lambda editor: {expression})({self.name}.editor)")

    def ids(self, what):
        return self.ask(f"[each.id for each in editor.{what}]")

    def wait_for(self, steps, rejected=0):
        """Wait until the page shows this many decisions."""
        expect(self.root).to_have_attribute("data-decisions", f"{steps} steps, {rejected} rejected")

    def shows(self, locator):
        """Whether an element's centre is inside the graph's window."""
        box, window = locator.bounding_box(), self.root.locator(".surface").bounding_box()
        return all(
            0 < box[at] + box[size] / 2 - window[at] < window[size] for at, size in (("x", "width"), ("y", "height"))
        )

    def painted(self):
        self.page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
