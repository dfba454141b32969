"""A small Flask application."""

import flask

application = flask.Flask(__name__)
PAGE = application.jinja_env.from_string(
    "<ul>{% for item in items %}<li>{{ item.name | title }}: {{ item.price | round(2) }}"
    " <a href='{{ url_for('page', item=loop.index) }}'>more</a>{% endfor %}</ul>"
)


@application.route("/page.txt")
def page() -> str:
    items = [{"name": f"item number {index}", "price": index / 7} for index in range(20)]
    return flask.render_template(PAGE, items=items)
