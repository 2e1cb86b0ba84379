"""Plays a wave back, and the bar that controls it."""

from __future__ import annotations

from PySide6.QtCore import QObject, QSignalBlocker, Qt, QVariantAnimation, Signal
from PySide6.QtWidgets import QFrame, QHBoxLayout, QSlider, QWidget

from opscope.app.canvas.model.wave import Wave
from opscope.app.theme import SPACING
from opscope.app.widgets.basic import icon_button, label

_REPLAY_MS = 1500


class Replay(QObject):
    """With `animated` off, a new wave is shown as it ended."""

    changed = Signal()
    stepped = Signal(int)  # the id of a node that a single step has reached

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.wave: Wave | None = None
        self.step, self.animated = 0, True
        self._clock = QVariantAnimation(self)
        self._clock.setStartValue(0.0)
        self._clock.setEndValue(1.0)
        self._clock.setDuration(_REPLAY_MS)
        self._clock.valueChanged.connect(self._tick)
        self._clock.finished.connect(self.changed)

    @property
    def is_playing(self) -> bool:
        return self._clock.state() == QVariantAnimation.State.Running

    def show(self, wave: Wave | None) -> None:
        self.wave = wave
        self.go_to(wave.last if wave else 0)
        if self.animated:
            self.play()

    def play(self) -> None:
        """From where it was paused, or from the start if it has ended."""
        if self.wave and self.wave.last:
            fraction = self.wave.fraction_at(self.step) if self.step < self.wave.last else 0.0
            self._clock.start()
            self._clock.setCurrentTime(round(fraction * _REPLAY_MS))
            self._tick(fraction)

    def replay(self) -> None:
        self.go_to(0)
        self.play()

    def pause(self) -> None:
        self.go_to(self.step)

    def go_to(self, step: int) -> None:
        self._clock.stop()
        self.step = min(max(step, 0), self.wave.last if self.wave else 0)
        self.changed.emit()

    def advance(self, steps: int) -> None:
        """A step forward from the end starts again."""
        if self.wave:
            self.go_to((self.step + steps) % (self.wave.last + 1))
            if (node_id := self.wave.node_at(self.step)) is not None:
                self.stepped.emit(node_id)

    def _tick(self, fraction: float) -> None:
        if self.wave and self.is_playing:
            self.step = self.wave.step_at(fraction)
            self.changed.emit()


class ReplayBar(QFrame):
    def __init__(self, replay: Replay, parent: QWidget) -> None:
        super().__init__(parent)
        self.setProperty("role", "overlay")
        self.setAttribute(Qt.WidgetAttribute.WA_NoMousePropagation)
        self._replay = replay
        self.play_button = icon_button("play", "Play the wave", replay.play)
        self.pause_button = icon_button("pause", "Pause the wave", replay.pause)
        self.back_button = icon_button("chevron-left", "Step back", lambda: replay.advance(-1))
        self.step_button = icon_button("chevron-right", "Step", lambda: replay.advance(1))
        self.replay_button = icon_button("replay", "Replay the wave", replay.replay)
        self.close_button = icon_button("close", "Clear the wave", lambda: replay.show(None))
        self.slider = QSlider(Qt.Orientation.Horizontal)
        self.slider.setAccessibleName("The wave's progress")
        self.slider.setMinimumWidth(60)
        self.slider.valueChanged.connect(replay.go_to)
        self.slider.sliderPressed.connect(replay.pause)
        self.caption = label(role="muted")
        self.caption.setFixedWidth(236)
        row = QHBoxLayout(self)
        row.setContentsMargins(SPACING // 2, 2, SPACING // 2, 2)
        row.setSpacing(2)
        buttons = (self.replay_button, self.back_button, self.play_button, self.pause_button)
        for widget in (*buttons, self.step_button, self.slider, self.caption, self.close_button):
            row.addWidget(widget)
        row.insertSpacing(6, SPACING)
        replay.changed.connect(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        replay, wave = self._replay, self._replay.wave
        self.setVisible(bool(wave and wave.last))
        if wave:
            self.play_button.setVisible(not replay.is_playing)
            self.pause_button.setVisible(replay.is_playing)
            with QSignalBlocker(self.slider):
                self.slider.setRange(0, wave.last)
                self.slider.setValue(replay.step)
            self.caption.setText(wave.caption(replay.step))
