"""Drives a plot's context menu with mouse events."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QApplication


def click_context_menu_item(user, x, y, text):
    """Right-click the point (x, y), click the menu item with `text`, and return the fit."""
    user.click(x, y, Qt.MouseButton.RightButton)
    menu = QApplication.activePopupWidget()
    (action,) = (action for action in menu.actions() if action.text() == text)
    user.qtbot.mouseClick(menu, Qt.MouseButton.LeftButton, pos=menu.actionGeometry(action).center())
    return user.wait_until_idle()
